"""The files and processes that a harness sees under `gateway run --sandbox`. Its network is the seal's."""
