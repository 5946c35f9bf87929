"""Compiles what a model keeps in Python between calls: counters, flags, tensors in place of None.

One export traces the model again from each condition that a call can leave it in, a *phase*, until
no new one turns up. What cannot be the same in a few phases, such as a count or an activation, is a
*variable*, which is a hidden buffer. The calls are then joined by `cond`, less all that no result
depends on. A model whose changes no call can observe ends up with its first call alone.

| Module | Job |
|---|---|
| `plan`, `exports` | What earlier exports found out, and when to export again |
| `calls` | Traces the calls of one export |
| `forms`, `recipes` | Describe a phase, and put the model into it |
| `variables`, `disguises` | The hidden buffers, and symbols that pass for Python's numbers |
| `unknown`, `stand_ins` | Replace what cannot be kept, to prove that nothing needs it |
| `readings` | Varies the clock and the system's entropy, to see whether the graph changes |
| `aliases` | Sees where a copy will not do for a kept tensor |
| `joining` | Makes one graph of the calls |
| `agreement` | Gives the graphs for different sizes one state |
| `lines` | Finds the line to name in a refusal |
"""
