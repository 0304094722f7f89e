from batchgauge.audit import Finding
from batchgauge.report import Layer
from batchgauge_profiling.layers.changes import layer_changes, new_findings


def test_layers_and_findings_that_came_or_went():
    def layer(path, time_ms, dtype="float32"):
        return Layer(path=path, type="Linear", time_ms=time_ms, share=0, dtype=dtype)

    changes = layer_changes(
        [layer("a", 1), layer("b", 2)], [layer("a", 4, "float64"), layer("c", 1)]
    )
    assert [(c.path, c.status, c.change_ms, c.notes) for c in changes] == [
        ("a", "changed", 3, ["dtype: float32 → float64"]),
        ("c", "added", 1, []),
        ("b", "removed", -2, []),
    ]
    old, same, new = (Finding(rule=rule, severity="low", message="", fix="") for rule in "abc")
    assert new_findings([same, new], [old, same]) == [new]
