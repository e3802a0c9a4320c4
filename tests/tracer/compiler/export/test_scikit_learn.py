"""Fitted scikit-learn pipelines, exported by calling them, against their own results on other batches."""

import types

import numpy as np
import onnxruntime
import pytest
from onnx_files import File, normal
from sklearn.base import clone, is_regressor
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import tracer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PIPELINES = [
    (StandardScaler(), PCA(3, whiten=True), LogisticRegression()),
    (MinMaxScaler(clip=True), Ridge()),
    (Normalizer(), LinearRegression()),
    (PolynomialFeatures(), LinearSVC()),
    (PCA(3), GaussianNB()),
    (StandardScaler(), MLPClassifier(8, max_iter=5)),
    (MinMaxScaler(), MLPRegressor(hidden_layer_sizes=8, activation="tanh", max_iter=5)),
    (Normalizer("l1"), LinearDiscriminantAnalysis()),
    (RobustScaler(), QuadraticDiscriminantAnalysis()),
    (SimpleImputer(), MaxAbsScaler(), SGDClassifier()),
    (DecisionTreeClassifier(),),
    (StandardScaler(), RandomForestClassifier(3, n_jobs=-1)),
    (RandomForestRegressor(3),),
    (ExtraTreesClassifier(2),),
    (ExtraTreesRegressor(2),),
    (StandardScaler(), KMeans(4)),
    (MiniBatchKMeans(3),),
]


def named(steps):
    return "-".join(type(step).__name__ for step in steps)


def rows(count, dtype=np.float64):
    return np.random.default_rng(count).normal(1, 2, (count, 4)).astype(dtype)


def fitted(steps, x, classes=3):
    pipeline = make_pipeline(*map(clone, steps))
    pipeline.set_params(**{name: 0 for name in pipeline.get_params() if name.endswith("random_state")})
    score = x[:, 0] + np.sin(3 * x[:, 1])
    return pipeline.fit(x, score if is_regressor(pipeline) else score.argsort().argsort() * classes // len(x) * 5)


@pytest.fixture
def export(tmp_path):
    def exported(function, x):
        tracer.function(function).export(tmp_path / "model.onnx", x, dynamic={"X": {0: "batch"}})
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
        # A scaler works on a copy, so the argument must not come out as changed state.
        assert len(session.get_outputs()) == 1
        return lambda batch: session.run(None, {"X": batch})[0]

    return exported


def assert_same(run, method, x):
    tolerance = 1000 * np.finfo(x.dtype).eps
    np.testing.assert_allclose(run(x), method(x), rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(("dtype", "classes"), [(np.float32, 3), pytest.param(np.float64, 2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("steps", PIPELINES, ids=named)
@pytest.mark.slow
def test_a_pipeline_exports_with_a_free_batch(export, steps, dtype, classes):
    pipeline = fitted(steps, x := rows(60, dtype), classes)
    functions = {pipeline.predict: lambda X: pipeline.predict(X)}
    if hasattr(pipeline, "predict_proba"):
        functions[pipeline.predict_proba] = pipeline.predict_proba
    for method, function in functions.items():
        run = export(function, x[:7])
        for count in (1, 41):
            assert_same(run, method, rows(count, dtype))


def test_a_file_rejects_what_the_pipeline_rejects(export):
    pipeline = fitted((StandardScaler(), LogisticRegression()), rows(60))
    run = export(pipeline.predict_proba, rows(7))
    for bad, words in [(rows(0), "empty"), (np.full((2, 4), np.nan), "ValueError")]:
        with pytest.raises(ValueError, match=r"0 sample|NaN"):
            pipeline.predict_proba(bad)
        with pytest.raises(Exception, match=words):
            run(bad)


def test_a_tree_splits_exactly_at_its_thresholds(export):
    tree = DecisionTreeRegressor(random_state=0).fit(x := rows(60, np.float32), np.arange(60.0))
    nearest = tree.tree_.threshold.astype(np.float32)
    edges = np.concatenate([np.nextafter(nearest, np.float32(side)) for side in (-np.inf, np.inf)] + [nearest])
    batch = np.repeat(x, len(edges), axis=0)
    batch[np.arange(len(batch)), np.tile(tree.tree_.feature, 3 * len(x))] = np.tile(edges, len(x))
    np.testing.assert_array_equal(export(tree.apply, x)(batch), tree.apply(batch), strict=True)


def test_a_forest_of_several_outputs_sends_missing_values_its_own_way(export):
    x, batch = rows(60), rows(41)
    targets = x[:, :2].copy()
    x[::3, 0] = x[::4, 1] = batch[::2, 0] = batch[::3, 1] = batch[::5, 2] = np.nan
    forest = RandomForestRegressor(3, random_state=0).fit(x, targets)
    assert_same(export(forest.predict, rows(7)), forest.predict, batch)


def test_a_tree_of_one_leaf(export):
    tree = DecisionTreeRegressor().fit(rows(9), np.full(9, 2.5))
    assert export(tree.predict, rows(7))(rows(3)).tolist() == [2.5] * 3


def test_a_call_sees_a_tree_that_was_edited():
    tree = DecisionTreeRegressor(max_depth=2).fit(x := rows(60), x[:, 0])
    predict = tracer.function(lambda x: tree.predict(x) * 2)
    with pytest.warns(tracer.FallbackWarning):
        before = predict(x)
    tree.tree_.value[:] += 1
    np.testing.assert_allclose(predict(x), before + 2)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (SVC(), "sklearn.svm.predict"),
        (KNeighborsClassifier(), "cannot be traced"),
        (GradientBoostingClassifier(n_estimators=2), "estimators_ is an array of object"),
        (HistGradientBoostingRegressor(max_iter=2), "cannot be traced"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_other_compiled_code_is_refused(export, tmp_path, estimator, words):
    pipeline = fitted([estimator], rows(60))
    with pytest.raises(tracer.TraceError, match=f"cannot be exported: .*{words}"):
        export(pipeline.predict, rows(7))
    assert not list(tmp_path.glob("*.onnx"))


@pytest.mark.parametrize("dtype", [str, object])
@pytest.mark.parametrize("kind", [LogisticRegression, QuadraticDiscriminantAnalysis])
def test_labels_that_are_text_are_refused_and_their_probabilities_export(export, kind, dtype):
    model = kind().fit(x := rows(60), np.where(x[:, 0] > 1, "yes", "no").astype(dtype))
    with pytest.raises(tracer.TraceError, match="classes_"):
        export(model.predict, x)
    assert_same(export(model.predict_proba, x), model.predict_proba, rows(41))


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ((StandardScaler(), LinearSVC()), "decision_function"),
        ((StandardScaler(), PCA(2)), "transform"),
        ((make_column_transformer((StandardScaler(), [3, 0]), remainder="passthrough"), Ridge()), "predict"),
        ((make_union(StandardScaler(), PCA(2)), KMeans(3)), "transform"),
    ],
)
def test_the_other_methods_of_a_pipeline_export(export, steps, name):
    method = getattr(fitted(steps, rows(60)), name)
    assert_same(export(method, rows(7)), method, rows(41))


def test_a_call_sees_the_number_of_text_labels_change():
    owner = types.SimpleNamespace()
    scaled = tracer.function(lambda x: x * len(owner.labels) + owner.labels.size, strict=True)
    for count in (2, 3, 4, 5):
        owner.labels = np.full((count, 2), "a", object)
        assert scaled(np.ones(1)).tolist() == [3 * count]


def test_a_method_that_is_bound_by_hand_is_traced():
    """scikit-learn binds the methods of a pipeline so."""

    def apply(self, x):
        return x * self.factor

    scaled = tracer.function(lambda owner, x: types.MethodType(apply, owner)(x), strict=True)
    for factor in (2.0, 3.0):
        assert scaled(types.SimpleNamespace(factor=factor), np.ones(1)).tolist() == [factor]


def test_the_leaves_of_a_forest():
    x = normal(40, 4)
    forest = RandomForestClassifier(3, random_state=0).fit(x, x[:, 0] > 0)
    File(lambda x: forest.apply(x), x, dynamic={"x": [0]}).agrees(normal(9, 4))
