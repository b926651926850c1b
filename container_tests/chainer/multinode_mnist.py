"""Under ChainerMN each rank learns from its own share of the digits, and all end with the same weights."""

import chainer
import chainermn
import numpy as np
from chainer.backends import cuda

from container_tests.chainer import mnist
from container_tests.common import digits, job, ranks
from container_tests.common.verdict import require_version


def main() -> None:
    require_version(chainer.__version__)
    ranks.require_several()
    communicator = chainermn.create_communicator("naive" if job.PROCESSOR == "cpu" else "pure_nccl")
    ranks.require_as_launched(communicator.rank, communicator.size)

    model = mnist.on_device(seed=job.RANK)  # the ranks start apart, so ChainerMN has to bring them together
    training, held_out = digits.load()
    mnist.train(model, digits.own_share(training), chainermn.create_multi_node_optimizer(mnist.adam(), communicator))

    weights = [cuda.to_cpu(weight.data) for _, weight in sorted(model.namedparams())]
    ranks.require_same_weights(weights, lambda row: np.concatenate(communicator.mpi_comm.allgather(row)))
    digits.require_accuracy(mnist.predict(model, held_out.images), held_out.labels)


if __name__ == "__main__":
    main()
