"""The methods of `Model`, one topic to a file.

They import the code that does the work when first called, so that opening a model stays quick.
"""
