"""The one join: from the models of many files to one model.

`joining.join_files` leads. `inputs` reads what decides a file's place, `arranging` places the files, `parts`
checks that each variable means the same in all of them, `forms` chooses how it is shown, and `tiles` makes
its source. `positions` joins datasets whose places are given, with the same checks and tiles.
"""
