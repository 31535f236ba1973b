"""Random interleavings of single store operations, operators, deploys and requests in flight.

`check` places one or two faults exactly. These tests place many at random, and judge a run only by what a fake
provider has been made to do. To look into one seed, run `python -m support.interleaving SEED` in tests/.
"""
