"""Reverse-mode gradients, with the same bits on every device.

>>> import lockstride as ls
>>> weight = ls.autograd.variable(ls.asarray([3.0, 4.0]))
>>> gradients = ls.sum(weight * weight).backward()
>>> gradients[weight].tolist()
[6.0, 8.0]
"""

from ._core import (
    Gradients as Gradients,
    custom as custom,
    gradcheck as gradcheck,
    recompute as recompute,
    variable as variable,
)
