"""The Chainer checks, one script each."""
