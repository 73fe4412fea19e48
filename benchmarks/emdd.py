"""Measures the accuracy of EM-DD on multiple-instance datasets, by stratified ten-fold cross-validation.

    python -m benchmarks.emdd DIRECTORY

DIRECTORY contains one `NAME.csv.gz` per dataset, with a header and the columns `bag,label,f0,f1,…`. Standardization,
the target and its threshold are fitted on the training folds only. The penalty on learned scales is selected by
a nested cross-validation within those folds.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from lookalike.ranking.emdd import Bags, TrainingConfig, train_emdd

FOLD_COUNT, INNER_FOLD_COUNT = 10, 3
SCALE_PENALTIES = (0.1, 0.01, 1)


def load_dataset(path):
    """Return the (instances, features) array of each bag in the CSV file at `path`, and the bags' boolean labels."""
    table = np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.float32)
    bag_rows = [table[table[:, 0] == bag_id] for bag_id in np.unique(table[:, 0])]
    return [rows[:, 2:] for rows in bag_rows], np.array([rows[:, 1].max() > 0 for rows in bag_rows])


def predict_labels(train_arrays, train_labels, test_arrays, scale_penalty):
    """Return whether each test bag is within the fitted threshold of the target with the lowest training loss."""
    train_bags, test_bags = Bags.from_arrays(train_arrays), Bags.from_arrays(test_arrays)
    mean, std = train_bags.instances.mean(axis=0), train_bags.instances.std(axis=0)
    is_varying = std > 1e-6
    train_bags, test_bags = (
        Bags((bags.instances - mean)[:, is_varying] / std[is_varying], bags.starts) for bags in (train_bags, test_bags)
    )
    # At this scale the expected distance between two random instances is 2.
    config = TrainingConfig(scale=float(is_varying.sum()) ** -0.5, scale_penalty=scale_penalty, start_count=16)
    target = train_emdd(train_bags, train_labels, config)[0][:1]
    train_distances, test_distances = (
        bags.find_minima(target.compute_distances(bags.instances))[0][:, 0] for bags in (train_bags, test_bags)
    )
    sorted_distances = np.sort(train_distances)
    thresholds = (sorted_distances[1:] + sorted_distances[:-1]) / 2
    correct_counts = ((train_distances < thresholds[:, None]) == train_labels).sum(axis=1)
    return test_distances < thresholds[correct_counts.argmax()]


def predict_with_tuned_scale_penalty(train_arrays, train_labels, test_arrays):
    """Call `predict_labels` with the scale_penalty that cross-validates best on the training bags."""

    def score_scale_penalty(scale_penalty):
        predictor = partial(predict_labels, scale_penalty=scale_penalty)
        return cross_validate(predictor, train_arrays, train_labels, INNER_FOLD_COUNT, 0)

    return predict_labels(train_arrays, train_labels, test_arrays, max(SCALE_PENALTIES, key=score_scale_penalty))


def cross_validate(predictor, bag_arrays, labels, fold_count, seed):
    """Return the accuracy of `predictor` over `fold_count` stratified folds."""
    shuffled_indices = np.random.default_rng(seed).permutation(len(bag_arrays))
    stratified_indices = shuffled_indices[np.argsort(labels[shuffled_indices], kind="stable")]
    correct_count = 0
    for fold in range(fold_count):
        test_indices = stratified_indices[fold::fold_count]
        train_indices = np.setdiff1d(stratified_indices, test_indices)
        predictions = predictor(
            [bag_arrays[index] for index in train_indices],
            labels[train_indices],
            [bag_arrays[index] for index in test_indices],
        )
        correct_count += (predictions == labels[test_indices]).sum()
    return correct_count / len(bag_arrays)


def main():
    """Print the mean and standard deviation of the accuracy on each dataset."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="number of random splits into folds")
    options = parser.parse_args()
    for path in sorted(options.directory.glob("*.csv.gz")):
        bag_arrays, labels = load_dataset(path)
        accuracies = [
            cross_validate(predict_with_tuned_scale_penalty, bag_arrays, labels, FOLD_COUNT, seed)
            for seed in range(options.repeats)
        ]
        name = path.name.removesuffix(".csv.gz")
        print(f"{name:10} {np.mean(accuracies):.3f} ± {np.std(accuracies):.3f}", flush=True)


if __name__ == "__main__":
    main()
