"""The only package that imports verl, TransferQueue and DeepSpeed. The driver imports only its `config` module."""
