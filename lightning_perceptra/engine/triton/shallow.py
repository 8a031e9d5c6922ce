"""A perceptron's update in Triton: one pass over the neurons for the outputs, and one to train.

With G_j = Σ_i r_i σ′(z_ij) (x_i, 1), the gradient is a_j G_j for (w_j, b_j). For a_j it is
Σ_i r_i σ(z_ij), which for a ReLU is (w_j, b_j)·G_j. So a block of neurons needs only the residuals,
and its gradient never leaves registers.

A block's (w, b) is a tuple of tiles [neurons, plan.inner]. In few dimensions those are d + 1
columns, multiplied out by hand. Otherwise there is one padded tile, for the tensor cores.
"""

# Triton has no lists, so tuples grow.
# mypy: disable-error-code=assignment

import triton.language as tl

from lightning_perceptra.engine.triton.math import activated, gated, pieces_of, product
from lightning_perceptra.engine.triton.rules import apply_rule, jit, load_states, load_traits, meet


@jit
def _tile(index: tl.constexpr, count: tl.constexpr, plan: tl.constexpr) -> tl.tuple:
    """The inputs [1, plan.inner] in a tile of `count` neurons, and its places in their block."""
    k = index * plan.inner + tl.arange(0, plan.inner)[None, :]
    return k, k * plan.width + tl.arange(0, count)[:, None]


@jit
def _outer(plan: tl.constexpr) -> tl.tensor:
    """The places [plan.neurons, 1] of a block's a."""
    return (plan.dim + 1) * plan.width + tl.arange(0, plan.neurons)[:, None]


@jit
def _neurons(block: tl.tensor, real: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """(w, b) and a of the neurons from `block` on. `real` [neurons, 1] says which exist."""
    w = ()
    for index in tl.static_range(plan.parts):
        k, at = _tile(index, real.shape[0], plan)
        w += (tl.load(block + at, real & (k <= plan.dim), 0),)
    j = tl.arange(0, real.shape[0])[:, None]
    return w, tl.load(block + (plan.dim + 1) * plan.width + j, real, 0)


@jit
def _samples(xs: tl.tensor, count: tl.constexpr, plan: tl.constexpr) -> tl.tuple:
    """`count` samples, as d rows or as the pieces of one tile [plan.inner, count]."""
    i = tl.arange(0, count)[None, :]
    if plan.inner > 1:
        x = pieces_of(tl.load(xs + tl.arange(0, plan.inner)[:, None] * plan.pitch + i), plan)
    else:
        x = ()
        for k in tl.static_range(plan.dim):
            x += (tl.load(xs + k * plan.pitch + i),)
    return x


@jit
def _preactivations(w: tl.tuple, x: tl.tuple, plan: tl.constexpr) -> tl.tensor:
    if plan.inner > 1:
        z = product(pieces_of(w[0], plan), x, plan)
    else:
        z = w[plan.dim]
        for k in tl.static_range(plan.dim):
            z += w[k] * x[k]
    return z


@jit
def shallow_outputs(
    weights: tl.tensor, xs: tl.tensor, out: tl.tensor, team: tl.tuple, plan: tl.constexpr
) -> None:
    """Write each slice's part of f(x_i) − c, for the batch `xs`, to `out` [slices, pitch]."""
    each, j = (team[1] + plan.pairs - 1) // team[1], tl.arange(0, plan.forward_neurons)[:, None]
    low, high = team[0] * each, tl.minimum((team[0] + 1) * each, plan.pairs)
    for run in range(low // plan.slices, tl.cdiv(high, plan.slices)):
        first, start, stop = run * plan.forward_samples, 0, plan.width
        if plan.slices > 1:
            start = tl.maximum(low - run * plan.slices, 0) * plan.slice
            stop = tl.minimum(tl.minimum(high - run * plan.slices, plan.slices) * plan.slice, stop)
        x = _samples(xs + first, plan.forward_samples, plan)
        i = first + tl.arange(0, plan.forward_samples)[None, :]
        terms = tl.zeros((plan.forward_neurons, plan.forward_samples), xs.dtype.element_ty)
        for block in tl.range(start, stop, plan.forward_neurons, num_stages=plan.stages):
            w, a = _neurons(weights + block, j < plan.width - block, plan)
            terms += a * activated(_preactivations(w, x, plan), plan)[0]
            s = block // plan.slice
            if block + plan.forward_neurons >= tl.minimum((s + 1) * plan.slice, plan.width):
                part = tl.sum(terms, 0, keep_dims=True)
                if plan.skip:  # noqa: SIM102  (the first test is made when compiling)
                    if s == 0:
                        for k in range(plan.dim):
                            x_k = tl.load(xs + k * plan.pitch + i)
                            part += tl.load(weights + plan.c + 1 + k) * x_k
                tl.store(out + s * plan.pitch + i, part)
                terms = tl.zeros_like(terms)


@jit
def _weighted(xs: tl.tensor, residuals: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """A run of samples, its r, and for the tensor cores the pieces of r_i (x_i, 1)."""
    r, weighted = tl.load(residuals + tl.arange(0, plan.samples)[None, :]), ()
    if plan.inner > 1:
        i = tl.arange(0, plan.samples)[:, None]
        x = tl.load(xs + tl.arange(0, plan.inner)[None, :] * plan.pitch + i)
        weighted = pieces_of(tl.load(residuals + i) * x, plan)
    return _samples(xs, plan.samples, plan), r, weighted


@jit
def _add_samples(sums: tl.tuple, w: tl.tuple, run: tl.tuple, plan: tl.constexpr) -> tl.tuple:
    """Add a run of samples to G, which is in the tiles of `w`, and to the Σ r σ after it."""
    x, r, weighted = run
    mark, da = _preactivations(w, x, plan), sums[plan.parts]
    if not plan.relu:
        h, mark = activated(mark, plan)
        da += tl.sum(h * r, 1, keep_dims=True)
    if plan.inner == 1:
        terms, added = gated(r, mark, plan), ()
        for k in tl.static_range(plan.dim):
            added += (sums[k] + tl.sum(terms * x[k], 1, keep_dims=True),)
        added += (sums[plan.dim] + tl.sum(terms, 1, keep_dims=True), da)
    elif plan.relu:  # 0 and 1 need only one piece
        kind: tl.constexpr = weighted[0].dtype
        ones = tl.where(mark > 0, tl.full((), 1, kind), tl.zeros((), kind))
        added = (sums[0] + product((ones,), weighted, plan), da)
    else:
        added = (sums[0] + product(pieces_of(mark, plan), weighted, plan), da)
    return added


@jit
def _sums(w: tl.tuple, batch: tl.tuple, start: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """G over the span from `start` on. `batch` is the samples, their r, and their first run."""
    sums = ()
    for _ in tl.static_range(plan.parts):
        sums += (tl.zeros_like(w[0]),)
    sums += (tl.zeros((plan.neurons, 1), w[0].dtype),)
    if plan.batch <= plan.samples:
        sums = _add_samples(sums, w, batch[2], plan)
    else:
        for first in range(start, tl.minimum(start + plan.span, plan.batch), plan.samples):
            sums = _add_samples(sums, w, _weighted(batch[0] + first, batch[1] + first, plan), plan)
    return sums


@jit
def _total(spans: tl.tensor, real: tl.tensor, plan: tl.constexpr) -> tl.tuple:
    """A block's G, from that of each span."""
    sums = ()
    for index in tl.static_range(plan.parts):
        k, at = _tile(index, plan.neurons, plan)
        total = tl.zeros(at.shape, spans.dtype.element_ty)
        for span in tl.range(plan.spans, loop_unroll_factor=8):
            total += tl.load(spans + span * plan.size + at, real & (k <= plan.dim), 0)
        sums += (total,)
    da = tl.zeros((plan.neurons, 1), spans.dtype.element_ty)
    if not plan.relu:
        for span in range(plan.spans):
            da += tl.load(spans + span * plan.size + _outer(plan), real, 0)
    sums += (da,)
    return sums


@jit
def _store_spans(
    weights: tl.tensor, batch: tl.tuple, spans: tl.tensor, team: tl.tuple, plan: tl.constexpr
) -> None:
    """Write each span's G, laid out like the weights."""
    for piece in range(team[0], plan.spans * plan.blocks, team[1]):
        span = piece // plan.blocks
        block = (piece - span * plan.blocks) * plan.neurons
        real = block + tl.arange(0, plan.neurons)[:, None] < plan.width
        sums = _sums(_neurons(weights + block, real, plan)[0], batch, span * plan.span, plan)
        for index in tl.static_range(plan.parts):
            k, at = _tile(index, plan.neurons, plan)
            tl.store(spans + span * plan.size + block + at, sums[index], real & (k <= plan.dim))
        if not plan.relu:
            tl.store(spans + span * plan.size + block + _outer(plan), sums[plan.parts], real)
    meet(team)


@jit
def _traits(k: tl.tensor, traits: tl.tuple, plan: tl.constexpr) -> tl.tuple:
    """The traits of w where k < d, and of b elsewhere. They have the same scale."""
    penalised = tl.where(k < plan.dim, traits[0][0], traits[1][0])
    return penalised, traits[0][1], tl.where(k < plan.dim, traits[0][2], traits[1][2])


@jit
def _prefetch(member: tl.tuple, block: tl.tensor, plan: tl.constexpr) -> None:
    """Bring a block's weights and states to the L2 cache, 64 bytes a thread."""
    lines: tl.constexpr = plan.neurons * member[0].dtype.element_ty.primitive_bitwidth // 512
    line = tl.arange(0, plan.inner * lines)
    j = block + (line % lines + 1) * (plan.neurons // lines)
    at = tl.minimum(line // lines, plan.dim) * plan.width + tl.minimum(j, plan.width) - 1
    for s in tl.static_range(plan.states + 1):
        place = member[0] + at if s == 0 else member[1] + (s - 1) * plan.size + at
        tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [place], tl.int32, False, 1)


@jit
def shallow_update(
    rule: tl.constexpr,
    member: tl.tuple,
    penalty: tl.tensor,
    traits: tl.tuple,
    places: tl.tuple,
    team: tl.tuple,
    plan: tl.constexpr,
) -> None:
    """Update w, b and a, which have `traits`. `places` are the samples, r and the scratch."""
    xs, residuals, spans = places[0], places[1], places[2] + plan.sums
    j = tl.arange(0, plan.neurons)[:, None]
    outer, batch = _outer(plan), (xs, residuals, _weighted(xs, residuals, plan))
    if plan.spans > 1:
        _store_spans(member[0], batch, spans, team, plan)
    for block in range(team[0] * plan.neurons, plan.width, team[1] * plan.neurons):
        own, real = (member[0] + block, member[1] + block, member[2]), j < plan.width - block
        w, a = _neurons(own[0], real, plan)
        if plan.inner > 1 and not plan.interpreted:
            _prefetch(member, block + team[1] * plan.neurons, plan)
        outer_states, states = load_states(own, outer, real, plan), ()
        for index in tl.static_range(plan.parts):
            k, at = _tile(index, plan.neurons, plan)
            states += (load_states(own, at, real & (k <= plan.dim), plan),)
        sums = _sums(w, batch, 0, plan) if plan.spans == 1 else _total(spans + block, real, plan)
        da, squares, gradients = penalty * traits[2][0] * a, tl.zeros_like(a), ()
        for index in tl.static_range(plan.parts):
            k = _tile(index, plan.neurons, plan)[0]
            g = a * sums[index] + penalty * _traits(k, traits, plan)[0] * w[index]
            if plan.relu:
                da += tl.sum(w[index] * sums[index], 1, keep_dims=True)
            squares += tl.sum(tl.where(k < plan.dim, g * g, 0.0), 1, keep_dims=True)
            gradients += (g,)
        if not plan.relu:
            da += sums[plan.parts]
        tl.debug_barrier()
        for index in tl.static_range(plan.parts):
            k, at = _tile(index, plan.neurons, plan)
            g = gradients[index]
            g2 = tl.where(k < plan.dim, squares * (1 / plan.dim), g * g)
            values, live = (w[index], g, g2, states[index]), real & (k <= plan.dim)
            apply_rule(rule, own, at, live, values, _traits(k, traits, plan), plan)
        apply_rule(rule, own, outer, real, (a, da, da * da, outer_states), traits[2], plan)


@jit
def skip_update(
    rule: tl.constexpr,
    member: tl.tuple,
    traits: tl.tensor,
    xs: tl.tensor,
    residuals: tl.tensor,
    rank: tl.tensor,
    plan: tl.constexpr,
) -> None:
    """Update v in the team's program with `rank` 0."""
    input_count = tl.where(rank == 0, plan.dim, 0)
    for part in range(0, plan.dim, 16):
        k = part + tl.arange(0, 16)[:, None]
        at, live = k + (plan.c + 1), k < input_count
        g = tl.zeros((16, 1), xs.dtype.element_ty)
        for first in range(0, plan.batch, plan.run):
            i = first + tl.arange(0, plan.run)[None, :]
            x = tl.load(xs + k * plan.pitch + i, live, 0)
            g += tl.sum(x * tl.load(residuals + i), 1, keep_dims=True)
        values = tl.load(member[0] + at, live, 0), g, g * g, load_states(member, at, live, plan)
        tl.debug_barrier()
        apply_rule(rule, member, at, live, values, load_traits(traits, at, plan), plan)
