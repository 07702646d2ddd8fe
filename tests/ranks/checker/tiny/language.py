"""A program is `(code, filled)`: a list of instructions for each rank, and whether the plain
windows and the scratch have a fill. An instruction is a tuple, and adds what it saw to the result.

    put peer cells value queue         `value` is a number, or a place on this rank
    put_signal peer cells slot queue [value]
    add, set peer slots value queue
    copy dst queue source              `dst` and a source are (peer, place), or a source is a number
    sum dst queue *sources             a copy whose `via` adds up all their elements
    get peer cells; load cells; store cells value; poll cells; wait_cells cells cmp value
    read slot [peer]; write slots value; fetch_add peer slot value
    compare_swap peer slot expected value; wait slot cmp value; wait_any, wait_all cmp value
    peek peer slot cells queue idles   a copy from a signal, perhaps `idle`, `quiet`, and a load
    fence, quiet queue                 a queue is a number, or the name of a pipe
    set_flag, wait_flag src dst id; order src dst
    sync, barrier ["team"]; core_sync; team
    launch *kernels; raise             a core's exception is caught around its launch
    until probe cmp value idles        repeats an instruction until what it saw compares true
    within seconds wait                sees 0 if the wait times out, or else 1 more than it does
    idle; skip_if_zero                 skips the next instruction if the last thing seen was 0
"""

import operator

COMPARE = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge, "<": operator.lt}

# w is a window, t is scratch, p is a polled window, and v is the team's window.
# s is a signal of bytes, l is a signal with lines, and g is the team's signal.
LENGTHS = {"w": 2, "t": 2, "p": 3, "v": 1, "s": 2, "l": 3, "g": 1}
SIGNALS = "slg"
UNIT = 2  # the elements in a unit of p, and the slots in a line of l

PLACES = {
    array + "".join(map(str, range(start, stop))): (array, range(start, stop))
    for array, length in LENGTHS.items()
    for start in range(length)
    for stop in range(start + 1, length + 1)
}
PLACES |= {"left": PLACES["w0"], "right": PLACES["w1"], "both": PLACES["w01"]}
PLACES |= {0: PLACES["s0"], 1: PLACES["s1"]}


def team_of(size):
    """Out of order, so that no member has the same id in the team and in a job of two."""
    return size - 1, 0


def as_number(values):
    return sum(int(value) * 256**position for position, value in enumerate(values))


def words(code):
    """Every string in these instructions, to any depth."""
    if isinstance(code, list | tuple):
        return set().union(*map(words, code))
    return {code} if isinstance(code, str) else set()
