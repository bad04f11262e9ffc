"""What is computed from one image.

Libraries' filters and functions differ in their last bit between instruction sets. So they are
called in double precision and their results rounded to single, which all nodes agree on.
"""
