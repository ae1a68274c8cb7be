"""One valid graph and its inputs for each seed."""

from elementwise import Elementwise
from graphs import BF, F32, I8, TYPES, Graph, Tensor, leaf
from movement import Movement
from sums import Sums


class Generator(Elementwise, Movement, Sums):
    """Each `grow_` method adds an operator on `x`, with whatever it needs, or returns None."""

    def graph(self) -> Graph:
        growers = {
            self.grow_binary: 4,
            self.grow_unary: 3,
            self.grow_cast: 1.5,
            self.grow_rescale: 3,
            self.grow_power: 0.4,
            self.grow_bits: 1,
            self.grow_logic: 1,
            self.grow_select: 1,
            self.grow_table: 0.5,
            self.grow_move: 4.5,
            self.grow_gather: 1,
            self.grow_resize: 0.8,
            self.grow_reduce: 2,
            self.grow_matmul: 2.5,
            self.grow_pool: 1.2,
            self.grow_convolution: 2.5,
        }
        weights = [usual * self.pick([0.2, 1, 1, 4]) for usual in growers.values()]
        dtype = self.pick([*TYPES, I8, I8, BF, BF, F32])
        x = leaf(
            self.data(
                tuple(self.dimensions(self.pick([0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6]))), dtype
            ),
            dtype,
        )
        self.pool.append(x)
        grown: list[Tensor] = []
        steps = self.pick([2, 3, 4, 5, 6, 8, 10, 14, 24])
        while len(grown) < steps:
            source = x if self.chance(0.8) else self.pick(self.pool)
            result = self.random.choices(list(growers), weights)[0](source)
            if result and result.op:
                grown.append(x := result)
        used = {operand for t in Graph(grown).tensors for operand in t.tensors}
        outputs = [t for t in grown if t is x or self.chance(0.12 if t in used else 0.8)]
        outputs += [self.pick(self.pool) for _ in range(2) if self.chance(0.15)]
        self.random.shuffle(outputs)
        unused = (
            [self.pick(self.pool), leaf(self.data((3,), F32), F32)] if self.chance(0.15) else []
        )
        return Graph(dict.fromkeys(outputs), unused)
