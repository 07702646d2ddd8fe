"""A run on a device's clock: the simulator, under one more scheduler and with no checker.

`scheduler` keeps one heap of events in virtual time, and `ports` says when a transfer arrives. Each
of `events` names the one that it waited for, and that chain is the critical path. `backend`,
`memory` and `process` tell the scheduler what each call costs, and `packing` leaves out opaque
bytes. `agenda` has timeouts and flags, `polling` lets time go on past a polling loop, and
`ordering` stands in for the checker.
"""
