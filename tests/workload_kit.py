"""What the tests of the built-in workloads share."""

import kerndyno as kd


def bare(problem, name=None, **axes):
    """The problem without its baselines and its rates, whose ceilings take longer to measure than a small case.

    With a name of its own it can share a run, and so a worker, with other cases of the same problem.
    """
    return kd.Problem(
        name or problem.name,
        cases=problem.with_axes(**axes).cases,
        args=problem.args.function,
        reference=problem.reference.function,
        kernels=[kernel for kernel in problem.kernels if not kernel.baseline],
    )
