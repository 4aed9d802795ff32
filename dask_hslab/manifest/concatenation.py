from .mosaic import concatenated as concatenated
