"""Writes a program as a `.tflite` file with LiteRT's converter, and runs it on the interpreter.

The converter leaves many of StableHLO's ops unconverted, and changes the meaning of others. So
`translation` writes each primitive as LiteRT's builtin ops, and the converter matches the
composites, fuses, folds and writes the file.
"""
