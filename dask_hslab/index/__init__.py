"""The saved index of an archive, which opens many files without a look at any of them.

`scanning` reads what is recorded of one file, and `writing` saves that with the archive. `reading` opens an
index as a tree of the model. The file is a ZIP `container` of JSON `records`, which `fields` converts to and
from the model. `references` finds the files again, and tells whether they have changed.
"""
