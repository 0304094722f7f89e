"""One module for each upload format, which recognises it and lists what it holds.

A format that is a single model file is a row of `model_files.MODEL_FILES`. One that is a zipped
folder of several files is a row of `detect.BUNDLES`.
"""
