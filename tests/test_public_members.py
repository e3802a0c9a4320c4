"""Each of these names has to keep working, so none is added or lost by accident."""

import numpy as np

import tracer
from tracer import autograd, nn

BLOCK = """apply call_with cast collect_params export forward hybridize initialize load_parameters name name_scope
    named_blocks params prefix register_backward_hook register_child register_forward_hook register_forward_pre_hook
    save_parameters summary"""


def assert_members(item, names):
    assert {name for name in dir(item) if name[0] != "_"} == set(names.split())


def test_networks():
    dense = nn.Dense(1)
    trainer = nn.Trainer(dense.collect_params(), "sgd")
    assert_members(nn.Block(), BLOCK)
    assert_members(dense, f"{BLOCK} explain hybrid_forward infer_shape weight bias")
    assert_members(
        dense.bias, "T cast data dtype grad grad_req init initialize lr_mult name set_data shape wd_mult zero_grad"
    )
    assert_members(
        dense.params, "get get_constant initialize items keys prefix reset_ctx setattr update values zero_grad"
    )
    assert_members(trainer, "compile learning_rate load_states optimizer save_states set_learning_rate step")
    assert_members(
        trainer.optimizer,
        "clip_global_norm clip_gradient learning_rate lr_scheduler momentum num_update rescale_grad wd",
    )
    assert_members(nn.Recorder(dense), "dead deviations edges histograms means plot remove")
    assert_members(dense.register_forward_hook(print), "detach remove")
    assert_members(autograd.variable(1.0), "asnumpy asscalar backward detach grad")


def test_reports():
    function, x = tracer.function(lambda x: x + 1, strict=True), np.ones(3)
    assert_members(function.compare(x), "optimized save steps to_dot to_html to_text traced")
    assert_members(profile := function.profile(x), "calls name numpy_seconds phases save save_trace seconds steps")
    assert_members(profile.steps[0], "lines name provider seconds")
    assert_members(profile.steps[0].lines[0], "code place seconds what")
