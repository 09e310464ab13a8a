"""Raw samples, which are read a block at a time so that memory does not follow the file's size.

The readers (`amplifiers`, `edf`, `flat`) list a file's variables as any format does. `choosing`
finds the `Electrodes` among them, and `binning` lays bins and behaviour over their samples.
`implantc.extraction` then fills those bins with a front end's features.
"""
