"""scikit-learn's array API mode on our arrays, against the same estimators on NumPy's."""

import numpy as np
import pytest
import sklearn
from sklearn import linear_model, metrics, model_selection, naive_bayes, preprocessing
from sklearn.base import clone

import lockstride as ls

RNG = np.random.default_rng(0)
Y = np.arange(60) % 3
X = RNG.random((60, 4)) + Y[:, None] / 2


@pytest.fixture(autouse=True)
def array_api_mode():
    with sklearn.config_context(array_api_dispatch=True):
        yield


def assert_close(got, want):
    assert isinstance(got, ls.Array | float)
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "estimator",
    [
        preprocessing.Binarizer(threshold=1),
        preprocessing.MaxAbsScaler(),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.StandardScaler(),
        naive_bayes.GaussianNB(),
        linear_model.LogisticRegression(),
        linear_model.PoissonRegressor(),
    ],
    ids=repr,
)
def test_estimators(estimator):
    ours, theirs = clone(estimator).fit(ls.asarray(X), ls.asarray(Y)), clone(estimator).fit(X, Y)
    methods = [name for name in ("transform", "predict", "predict_proba") if hasattr(theirs, name)]
    assert methods
    for name in methods:
        assert_close(getattr(ours, name)(ls.asarray(X)), getattr(theirs, name)(X))


def test_a_pipeline_on_every_device(device):
    def predicted(x, y):
        x_train, x_test, y_train, _ = model_selection.train_test_split(x, y, random_state=0)
        scaler = preprocessing.StandardScaler().fit(x_train)
        return naive_bayes.GaussianNB().fit(scaler.transform(x_train), y_train).predict_proba(scaler.transform(x_test))

    got = predicted(ls.asarray(X, device=device), ls.asarray(Y, device=device))
    assert got.device == device and got.digest() == predicted(ls.asarray(X), ls.asarray(Y)).digest()
    assert_close(got, predicted(X, Y))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (metrics.accuracy_score, (Y, np.roll(Y, 1) // 2)),
        (metrics.confusion_matrix, (Y, Y[::-1] // 2)),
        (metrics.f1_score, (Y % 2, Y // 2 + (Y == 1))),
        (metrics.r2_score, (X[:, 0], X[:, 1])),
        (metrics.mean_squared_error, (X, X[::-1])),
        (metrics.pairwise.rbf_kernel, (X,)),
        (metrics.pairwise.cosine_similarity, (X,)),
        (lambda kernel: preprocessing.KernelCenterer().fit_transform(kernel), (X @ X.T,)),
        (lambda labels: preprocessing.LabelEncoder().fit_transform(labels), (Y * 7,)),
    ],
)
def test_functions(function, arguments):
    assert_close(function(*map(ls.asarray, arguments)), function(*arguments))
