"""A batch is sharded across processes: its gradient equals one process's, and training leaves equal weights."""

from functools import partial

import jax

from container_tests.common import digits, job, ranks
from container_tests.common.verdict import require_close, require_learning
from container_tests.jax.support import group, network

STEPS = 60
IMAGES_PER_RANK = 64


def main() -> None:
    whole = digits.draw(IMAGES_PER_RANK * job.WORLD_SIZE, seed=1)
    with group.joined() as mesh:
        weights = network.initial_weights()
        batch = [group.sharded(mesh, part) for part in digits.own_share(whole)]
        on_every_rank = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())

        # No input of a ReLU is within 2e-5 of zero, so a GPU's other order of summing, worth 2e-6, tips none over.
        alone = jax.grad(network.loss)(weights, *whole)
        together = jax.jit(jax.grad(network.loss), out_shardings=on_every_rank)(weights, *batch)
        for name in weights:
            require_close(f"the {name} layer's gradient", group.own_part(together[name]), alone[name])

        step, losses = jax.jit(network.step, out_shardings=on_every_rank), []
        for _ in range(STEPS):
            weights, loss = step(weights, *batch)
            losses.append(group.own_part(loss))
        require_learning(losses)
        ranks.require_same_weights(map(group.own_part, weights.values()), partial(group.all_gather, mesh))


if __name__ == "__main__":
    main()
