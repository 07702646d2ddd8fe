"""What one turn of a polling loop leaves for the next, besides what a snapshot shows.

A turn is futile if it ends in the state in which it began. Two things stand in the way of seeing
that from variables alone. An expression may hold values while it polls, which no variable shows.
And `while (seen := ready.read(0)) < 2` changes `seen`, though nothing can use the old value.
"""

import dis
from collections.abc import Iterator
from itertools import takewhile
from types import CodeType

from ranks._search.execution import Call, Lap, Position, variables_in
from ranks._search.snapshot import Names, UnprovenError

_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
_CANNOT_RAISE = ("COPY", "STORE_FAST")


def state_between_turns(lap: Lap, start: Position, end: Position) -> Names:
    """The names whose values must be the same at both ends of a lap, for it to be futile."""
    names = lap.names()
    looping = next(depth for depth, call in enumerate(end.calls) if call in start.calls)
    if len({call.code for call in end.calls}) < len(end.calls):
        raise UnprovenError("it polls within a recursion")
    for depth in range(looping + 1):
        code, held = end.calls[depth].code, set(_held_variables(lap, end.calls[depth]))
        if depth < looping:  # a helper may use an argument only when the answer is another
            names.add_variables(code, (*code.co_varnames, *code.co_cellvars))
        for name in _overwritten_at_once(lap, start.calls[depth], is_innermost=not depth) - held:
            names.variables[code].pop(name, None)
    return names


def _held_variables(lap: Lap, call: Call) -> Iterator[str]:
    """The variables whose values are on the stack while `call` polls. It may hold nothing else.

    This goes backwards from the poll, and follows the depth of the stack. Whenever that falls to a
    new low, the instructions since the last low made a value that is still held.
    """
    depth, lowest, following = 0, -1, None  # the poll's own result will lie between the two
    in_the_poll = True
    made_by: list[dis.Instruction | None] = []  # None: an instruction of another function
    for each, offset in reversed(lap.steps):
        instruction = each.instructions[offset]
        if each is not call:
            made_by.append(None)
            continue
        if instruction.opname == "PUSH_EXC_INFO":
            raise UnprovenError("it handles an exception")
        if following is not None and instruction is following:  # the prefix of a long argument
            continue
        jumped = following is not None and following.offset == instruction.argval
        depth -= dis.stack_effect(instruction.opcode, instruction.arg, jump=jumped)
        following = instruction
        made_by.append(instruction)
        if in_the_poll and depth <= lowest:
            # One instruction may load both the last held value and the poll's first operand.
            in_the_poll, made_by = False, [instruction] if depth < lowest else []
        if depth < lowest:
            for maker in made_by:
                if maker is None or not maker.opname.startswith(("LOAD_", "PUSH_NULL")):
                    raise UnprovenError("an expression holds a value that it has computed")
                yield from variables_in(maker)
            lowest, made_by = depth, []
    if in_the_poll:
        raise UnprovenError("the start of its poll was not seen")


def _overwritten_at_once(lap: Lap, call: Call, is_innermost: bool) -> set[str]:
    """The variables that are stored to after the poll, before any jump or any use of them."""
    own = (call.instructions[offset] for each, offset in lap.steps if each is call)
    stored: set[str] = set()
    used: set[str] = set()
    for instruction in takewhile(lambda each: each.opcode not in _JUMPS, own):
        is_safe = is_innermost and instruction.opname.startswith(_CANNOT_RAISE)
        if not is_safe and _has_a_handler(call.code, instruction.offset):
            break
        variables = variables_in(instruction)
        if instruction.opname.startswith("STORE_FAST"):
            stored |= {variables[0]} - used
        used.update(variables)
    return stored


def _has_a_handler(code: CodeType, offset: int) -> bool:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return any(entry.start <= offset < entry.end for entry in entries)
