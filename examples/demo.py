"""Fit and score TabPack in AutoGluon, on the breast cancer table that ships with scikit-learn."""

from tempfile import TemporaryDirectory

from autogluon.tabular import TabularPredictor
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

table = load_breast_cancer(as_frame=True).frame
train, test = train_test_split(table, stratify=table["target"], random_state=0)

with TemporaryDirectory() as path:
    predictor = TabularPredictor(label="target", path=path, verbosity=1)
    predictor.fit(train, hyperparameters={"TABPACK": {}}, time_limit=20)
    scores = predictor.evaluate(test)

print(f"Test accuracy {scores['accuracy']:.3f}, ROC AUC {scores['roc_auc']:.3f}")
