"""Patterns of loops and branches that carry the block: for pipelining, hoisting, unrolling and fusing loops."""

from __future__ import annotations

from .....programs.triton.values import STORED_DTYPES
from .. import addresses
from ..draft import Draft, Site, block, need, typed
from .pattern import combined, operand, pattern, update

PIPELINERS = ("tritongpu-pipeline", "tritonamdgpu-pipeline")
_DEEPEST = 2


def loop(draft: Draft, site: Site, *options: str) -> tuple[str, Site]:
    """Return the head of a loop of few rounds, or of none, and the site within it. Its counter is from 0 to 5."""
    need(len(site.counters) < _DEEPEST)
    counter, end = draft.name("i"), draft.number("end", draft.pick(2, 2, 3, 3, 4, 5))
    bounds = draft.pick(
        *[end] * 4,
        f"{draft.number('start', draft.pick(0, 1, 2))}, {end}",
        f"0, {end}, {draft.number('step', 2)}",
        f"{end}, {draft.pick(0, -1)}, {draft.pick(-1, -2)}",
        f"{draft.scalar(site)} % 4",
        f"tl.program_id(0), {end}, tl.num_programs(0)",
        f"({draft.scalar(site)} % 3).to({draft.pick('tl.int64', 'tl.uint32')}), {end}",
    )
    if draft.chance(0.15):
        options = (
            *options,
            draft.pick("disable_licm=True", "disallow_acc_multi_buffer=True", "loop_unroll_factor=2"),
        )
    given = {option.partition("=")[0]: option for option in reversed(options)}
    head = f"tl.range({', '.join([bounds, *given.values()])})" if options else f"range({bounds})"
    return f"for {counter} in {head}", site._replace(counters=(*site.counters, counter))


def stages(draft: Draft) -> str:
    return f"num_stages={draft.pick(2, 2, 3, 3, 4)}"


@pattern(*PIPELINERS, weight=2)
def pipelined_loads(draft: Draft, site: Site) -> str:
    head, inner = loop(draft, site, stages(draft))
    body = [inner.assign(combined(draft, site.dtype, site.name, addresses.load(draft, inner)))]
    if draft.chance(0.3):
        body.append(block(f"if {draft.condition(inner)}", update(draft, inner)))
    return block(head, *body)


@pattern(*PIPELINERS, "tritonamdgpu-canonicalize-pointers", weight=1.5)
def advancing_pointers(draft: Draft, site: Site) -> str:
    """A loop that carries pointers or offsets, and may read what an earlier round has loaded."""
    need(site.dtype in STORED_DTYPES)
    head, inner = loop(draft, site, *draft.pick([], [stages(draft)]))
    name, buffer = draft.name("p"), draft.input(site.dtype)
    places, span = addresses.offsets(draft, site, site.shape)
    step = draft.pick(span, 16, 4, 1)
    start, pointer = draft.pick((f"{buffer} + {places}", name), (f"0 + {places}", f"{buffer} + {name}"))
    forward = f"{name} += {draft.pick(draft.number('step', step), inner.counters[-1])}"
    advance = draft.pick(
        forward,
        forward,
        f"{name} -= {draft.number('step', step)}",
        block(f"if {draft.condition(inner)}", forward),
    )
    before = [f"{name} = {start}" + (f" + {draft.number('o', 6 * step)}" if "-=" in advance else "")]
    loaded = addresses.load(draft, inner, pointer=pointer)
    body = [inner.assign(combined(draft, site.dtype, site.name, loaded))]
    if draft.chance(0.35):
        earlier = draft.name("t")
        before.append(f"{earlier} = tl.zeros_like({site.name})")
        body = [inner.assign(combined(draft, site.dtype, site.name, earlier)), f"{earlier} = {loaded}"]
    body.insert(draft.pick(0, len(body), len(body)), advance)
    after = [site.assign(f"{site.name} + tl.load({pointer})")] if draft.chance(0.25) else []
    return "\n".join([*before, block(head, *body), *after])


@pattern("triton-licm")
def invariant_in_loop(draft: Draft, site: Site) -> str:
    head, inner = loop(draft, site)
    name = draft.name("t")
    invariant = f"{name} = {addresses.load(draft, site)} * 2"
    return block(head, invariant, inner.assign(combined(draft, site.dtype, site.name, name)))


@pattern("triton-loop-unroll", weight=0.7)
def unrolled_loop(draft: Draft, site: Site) -> str:
    head, inner = loop(
        draft, site, f"loop_unroll_factor={draft.pick(2, 3, 4)}", *draft.pick([], [stages(draft)])
    )
    return block(head, update(draft, inner))


@pattern("tritongpu-fuse-nested-loops", weight=1.2)
def nested_loops(draft: Draft, site: Site) -> str:
    outer_head, outer = loop(draft, site, "flatten=True", *draft.pick([], [stages(draft)]))
    body = [update(draft, outer)] if draft.chance(0.5) else []
    for _ in range(draft.pick(1, 1, 1, 2)):
        head, inner = loop(draft, outer)
        body += [block(head, update(draft, inner)), *([update(draft, outer)] if draft.chance(0.5) else [])]
    return block(outer_head, *body)


@pattern("tritongpu-optimize-thread-locality")
def reduction_in_loop(draft: Draft, site: Site) -> str:
    need(0 < len(site.shape) < 3 and site.size <= 128)
    head, inner = loop(draft, site)
    function, update_form = draft.pick(
        ("sum", "{} + {}"), ("max", "tl.maximum({}, {})"), ("min", "tl.minimum({}, {})"), ("sum", "{} - {}")
    )
    loaded = addresses.load(draft, inner, (*site.shape, draft.pick(4, 16, 1024 // site.size)))
    reduced = f"tl.{function}({loaded}, axis={len(site.shape)})"
    return block(head, inner.assign(update_form.format(site.name, reduced)))


@pattern("triton-loop-aware-cse", "tritongpu-remove-layout-conversions")
def carried_pair(draft: Draft, site: Site) -> str:
    """A loop that carries two blocks, which start alike and may trade places."""
    head, inner = loop(draft, site, *draft.pick([], [], [stages(draft)]))
    v, twin, term = site.name, draft.name("t"), draft.name("t")
    step = draft.pick(
        f"{v}, {twin} = {twin}, {v} + {term}",
        f"{v} = {v} + {term}\n{twin} = {twin} + {term}",
        f"{v}, {twin} = {v} + {term}, {twin} + {v}",
        f"{twin} = {v}\n{v} = {term}",
    )
    body = block(head, f"{term} = {addresses.load(draft, inner)}", step)
    return (
        f"{twin} = {draft.pick(v, v, operand(draft, site))}\n{body}\n{site.assign(f'{v} + {twin} + {twin}')}"
    )


@pattern("tritongpu-remove-layout-conversions", weight=0.8)
def while_loop(draft: Draft, site: Site) -> str:
    need(len(site.counters) < _DEEPEST)
    counter = draft.name("i")
    inner = site._replace(counters=(*site.counters, counter))
    test = f"{counter} < {draft.number('end', draft.pick(0, 2, 3))}"
    if site.shape and draft.chance(0.3):
        test = f"({test}) & (tl.max({site.name}) > 0)"
    return f"{counter} = 0\n{block(f'while {test}', update(draft, inner), f'{counter} += 1')}"


@pattern("tritongpu-combine-tensor-select-and-if", "tritongpu-remove-layout-conversions", weight=1.5)
def branch(draft: Draft, site: Site) -> str:
    test, other = draft.name("c"), draft.name("t")
    on_data = f"tl.sum({site.name}) > 0" if site.shape else f"{site.name} > 0"
    lines = [f"{test} = {draft.pick(draft.condition(site), draft.condition(site), on_data)}"]
    selects = draft.chance(0.4)
    if selects:
        lines.append(f"{other} = tl.where({test}, {site.name}, {operand(draft, site)})")
    lines.append(block(f"if {test}", update(draft, site)))
    if draft.chance(0.6):
        constant = site.assign(
            f"tl.full({list(site.shape)}, {draft.literal(site.dtype)}, {typed(site.dtype)})"
        )
        lines.append(block("else", draft.pick(update(draft, site), update(draft, site), constant)))
    return "\n".join([*lines, *([site.assign(f"{site.name} + {other}")] if selects else [])])


@pattern("tritonamdgpu-fold-true-cmpi", weight=0.8)
def comparison_with_counter(draft: Draft, site: Site) -> str:
    """Compare a loop's counter, or a sum that it carries, with a bound that an analysis of ranges may take as certain."""
    head, inner = loop(draft, site)
    total, bound = draft.name("s"), draft.argument("n", draft.pick(0, 2, 3, 16))
    promise = (
        [f"tl.assume({bound} {draft.pick('>= 0', '< 17', '<= 16', '> -1')})"] if draft.chance(0.5) else []
    )
    counter = inner.counters[-1]
    advance = f"{total} {draft.pick('+=', '-=', '*=')} {draft.pick('1', '2', f'{counter}.to(tl.int32)')}"
    left, right = draft.pick(total, counter, f"{total} + {bound}"), draft.pick(*"01234", bound)
    test = f"{left} {draft.pick('<', '<=', '>', '>=', '!=')} {right}"
    chosen = inner.assign(f"tl.where({test}, {site.name} + {operand(draft, inner)}, {site.name})")
    after = site.assign(
        f"tl.where({total} {draft.pick('<', '>=')} {draft.pick(0, 2, 4, 8)}, {site.name}, {site.name} + 1)"
    )
    body = draft.pick([advance, chosen], [chosen, advance])
    return "\n".join([*promise, f"{total} = {draft.pick(0, 1)}", block(head, *body), after])


@pattern("inline", weight=0.7)
def function_with_two_exits(draft: Draft, site: Site) -> str:
    """Call a function that returns early on a condition, or choose by a conditional expression."""
    test, other = draft.condition(site), operand(draft, site)
    if draft.chance(0.3):
        return site.assign(f"{site.name} + {other} if {test} else {site.name}")
    name = draft.name("choose")
    early = block("if flag", f"return {draft.pick('a', 'b', 'a + b')}")
    draft.helpers[name] = block(f"def {name}(a, b, flag)", early, f"return {draft.pick('a - b', 'a + a')}")
    return site.assign(f"{name}({site.name}, {other}, {test})")


@pattern("triton-licm", *PIPELINERS, weight=0.7)
def carried_through_memory(draft: Draft, site: Site) -> str:
    """A loop in which each round loads what the one before has stored, with barriers between them."""
    need(site.dtype in STORED_DTYPES and not site.counters)
    head, inner = loop(draft, site, *draft.pick([], [stages(draft)]))
    start = f"{draft.output(site.dtype)} + {draft.program_number()} * {site.size}"
    read, written = (
        f"tl.reshape({addresses.permutation(draft, site.size)}, {list(site.shape)})" for _ in range(2)
    )
    loaded = inner.assign(f"{site.name} + tl.load({start} + {read})")
    return block(
        head,
        loaded,
        "tl.debug_barrier()",
        f"tl.store({start} + {written}, {site.name})",
        "tl.debug_barrier()",
    )


@pattern("tritonamdgpu-canonicalize-pointers", weight=0.7)
def trading_pointers(draft: Draft, site: Site) -> str:
    """Two sets of pointers into different buffers, which trade places in a loop or a branch."""
    need(site.dtype in STORED_DTYPES)
    one, other = draft.name("p"), draft.name("p")
    before = [
        f"{name} = {draft.input(site.dtype)} + {addresses.offsets(draft, site, site.shape)[0]}"
        for name in (one, other)
    ]
    trade = f"{one}, {other} = {other}{draft.pick('', ' + 1', ' + 16')}, {one}"
    use = site.assign(combined(draft, site.dtype, site.name, f"tl.load({one})"))
    if draft.chance(0.4):
        return "\n".join([*before, block(f"if {draft.condition(site)}", trade), use])
    head, _ = loop(draft, site, *draft.pick([], [stages(draft)]))
    return "\n".join([*before, block(head, use, trade)])
