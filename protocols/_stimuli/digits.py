"""Handwritten digits as stimuli: the UCI data of Alpaydin and Kaynak (CC BY 4.0), which scikit-learn bundles."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy.special import entr

import snn_tb as tb

IMAGE_SIZE = 8
OCCLUDED_LINES = 4
DOMAINS = ["digit", "parity", "size"]


class Digits(NamedTuple):
    """Images with pixel values from 0 to 1, and the digit in each."""

    images: np.ndarray
    digits: np.ndarray


def split_dataset(seed: int) -> tuple[Digits, Digits]:
    """Split the digits into a training set (75 %) and a stratified random test set (25 %)."""
    arrays = tb.compute_cached(_load_split, int(seed))
    return Digits(*arrays[::2]), Digits(*arrays[1::2])


def _load_split(seed: int) -> list[np.ndarray]:
    from sklearn.datasets import load_digits  # The import takes a tenth of a short run.
    from sklearn.model_selection import train_test_split

    data = load_digits()
    return train_test_split(data.images / 16, data.target, test_size=0.25, stratify=data.target, random_state=seed)


def require_digit_model(model: tb.Model | None) -> None:
    """Raise `InputError` if `model` lacks any of the digit domains."""
    if model is not None and not {*DOMAINS} <= {*model.domains}:
        raise tb.InputError(
            f"This protocol presents digits, so --model needs the domains {', '.join(DOMAINS)}, as in a run of "
            "perception. To query any other model, use semantic-recall or `snn-tb ask`."
        )


def create_labels(digits: np.ndarray) -> pd.DataFrame:
    """Return the labels of each digit, with a column per domain."""
    parity, size = np.where(digits % 2, "odd", "even"), np.where(digits < 5, "small", "large")
    return pd.DataFrame({"digit": digits.astype(str), "parity": parity, "size": size})


def create_masks(count: int, occluded_lines: int, generator: np.random.Generator) -> np.ndarray:
    """Create `count` masks of visible pixels. Each occludes a band of rows or columns at a random offset."""
    offset = np.arange(IMAGE_SIZE) - generator.integers(0, IMAGE_SIZE - occluded_lines + 1, (count, 1))
    rows = np.broadcast_to(((offset < 0) | (offset >= occluded_lines))[:, :, None], (count, IMAGE_SIZE, IMAGE_SIZE))
    return np.where(generator.random((count, 1, 1)) < 0.5, rows, rows.transpose(0, 2, 1))


def encode_images(images: np.ndarray, masks: np.ndarray | bool = True) -> np.ndarray:
    """Flatten images to input vectors, in which ink is +1, background is −1 and an occluded pixel is 0."""
    return ((2 * images - 1) * masks).reshape(len(images), -1)


def distort_images(images: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Apply a small random affine transformation to each image."""
    offsets = np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE].reshape(2, -1) - (IMAGE_SIZE - 1) / 2
    matrices = np.eye(2) + generator.normal(0, 0.06, (len(images), 2, 2))
    points = matrices @ offsets + (IMAGE_SIZE - 1) / 2 + generator.normal(0, 0.25, (len(images), 2, 1))
    coordinates = np.broadcast_arrays(np.arange(len(images))[:, None], points[:, 0], points[:, 1])
    return scipy.ndimage.map_coordinates(images, coordinates, order=1, mode="grid-constant").reshape(images.shape)


def train_model(
    progress: tb.Progress,
    seed: int,
    occluded_lines: int = OCCLUDED_LINES,
    ensembles: int = 32,
    updates: int = 3000,
    bounded: int = False,
) -> tb.Model:
    """Train the digit model on each training image and 15 distorted copies, of which a random half are occluded."""
    train, generator = split_dataset(seed)[0], np.random.default_rng(seed)
    images = np.vstack([train.images, distort_images(np.tile(train.images, (15, 1, 1)), generator)])
    masks = create_masks(len(images), occluded_lines, generator) | (generator.random((len(images), 1, 1)) < 0.5)
    inputs, labels = encode_images(images, masks), create_labels(np.tile(train.digits, 16)).to_dict("list")
    progress_bar = progress("Learning", updates)
    return tb.learn_perception(
        inputs, labels, ensembles, updates=updates, seed=seed, bounded=bool(bounded), progress=progress_bar
    )


def find_ambiguous_input(model: tb.Model, inputs: np.ndarray) -> int:
    """Return the row of `inputs` whose exact distribution over digits has the maximum entropy."""
    table = tb.exact_probabilities(model, [tb.Show(inputs), tb.Sample("digit")])
    return int(np.bincount(table["trial"], entr(table["probability"])).argmax()) if "trial" in table else 0


def find_typical_image(dataset: Digits, masks: np.ndarray) -> int:
    """Return the index of the image nearest to its digit's mean, preferring those with half of their ink visible.

    The candidates are the first images of `dataset`, one for each of `masks`.
    """
    means = np.array([dataset.images[dataset.digits == digit].mean(axis=0) for digit in range(10)])
    images, digits = dataset.images[: len(masks)], dataset.digits[: len(masks)]
    is_hidden = (images * masks[: len(images)]).sum(axis=(1, 2)) < images.sum(axis=(1, 2)) / 2
    return int(np.lexsort((((images - means[digits]) ** 2).sum(axis=(1, 2)), is_hidden))[0])


def is_consistent(labels: pd.DataFrame) -> np.ndarray:
    """Return, for each row, whether its parity and size are those of its digit."""
    merged = labels[DOMAINS].merge(create_labels(np.arange(10)), how="left", indicator=True)
    return (merged["_merge"] == "both").to_numpy()
