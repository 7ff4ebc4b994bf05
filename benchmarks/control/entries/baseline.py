from benchmarks.control.entry import Entry, figure

TITLE = "The baseline"
ENTRIES = [
    Entry(
        "preferences",
        "Pendulum, 300 labels",
        "score 0.9",
        lambda mean: mean("score") >= 0.9,
        {"gym": "Pendulum-v1"},
        measures={"correlation": figure("correlation")},
    ),
    Entry(
        "preferences",
        "CartPole, 300 labels",
        "score 0.9",
        lambda mean: mean("score") >= 0.9,
        {"gym": "CartPole-v1"},
        note="A constant is CartPole's true reward, since failure ends an episode. The fitted "
        "reward does worse than that here, for a cause that is not known. On Pendulum, the "
        "agent on the true reward is unsteady at this number of steps, so that column is no "
        "upper bound.",
    ),
]
