"""From stored elements to the values that users see: decoding, masking, scaling and casting."""
