"""The `parts` method's model of normal images.

Parts are clusters of the normal images' patch tokens. Five measures compare an image with the normal ones, and only the
last depends on position: the mean token of an early and of a later layer (as in PUAD), the mean token of each large
part (SALAD), the area of each small part (CSAD), and each patch against the nearest normal images' patches around it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from vadscore.engine.images.method import NormalModel, Prediction
from vadscore.engine.images.neighbours import FloatArray, find_nearest
from vadscore.engine.images.patch_matching import compute_mismatch, smooth_grids
from vadscore.engine.images.statistics import Gaussian, fit_k_means, select_coreset
from vadscore.engine.images.tokens import PatchTokens, normalise_vectors

LARGE_PART_COUNT = 4
SMALL_PART_COUNT = 64
LARGE_TEMPERATURE = 0.25
SMALL_TEMPERATURE = 0.1
"""The temperatures of the softmax that assigns a token to the parts."""
MAX_REFERENCES = 200
"""The number of normal images whose tokens are stored. It bounds the detector's size and its scoring time."""
MIN_REASON_Z_SCORE = 3.0
"""The z-score from which a measure is reported as a reason."""

_MAX_CLUSTERED_TOKENS = 4000
_MIN_AREA_STD = 0.05
_POSITION_NAMES = (
    ("top left", "top", "top right"),
    ("left", "centre", "right"),
    ("bottom left", "bottom", "bottom right"),
)
_SCALER_KEYS = ("distances", "areas", "mismatches", "extremes")


class _Composition(NamedTuple):
    means: FloatArray  # [2 + large parts, width]: the early layer's, the later one's, and each large part's
    areas: FloatArray  # [small parts]: the square roots of their patch counts, which stabilises their variance
    memberships: FloatArray  # [patches, small parts]


class _Vocabulary(NamedTuple):
    origin: FloatArray  # [width]
    centres: FloatArray  # [large parts + small parts, width]

    @classmethod
    def fit(cls, normal_tokens: Sequence[PatchTokens]) -> Self:
        patch_count = len(normal_tokens[0].quantised)
        sampled_indices = np.random.default_rng(0).permutation(len(normal_tokens) * patch_count)[:_MAX_CLUSTERED_TOKENS]
        tokens = normalise_vectors(
            np.stack([normal_tokens[index // patch_count].quantised[index % patch_count] for index in sampled_indices])
        )
        centred = normalise_vectors(tokens - tokens.mean(0))
        return cls(
            tokens.mean(0),
            np.concatenate([fit_k_means(centred, count) for count in (LARGE_PART_COUNT, SMALL_PART_COUNT)]),
        )

    def compute_composition(self, early_mean: FloatArray, tokens: FloatArray) -> _Composition:
        cosines = normalise_vectors(tokens - self.origin) @ self.centres.T
        large = _compute_softmax(cosines[:, :LARGE_PART_COUNT] / LARGE_TEMPERATURE)
        small = _compute_softmax(cosines[:, LARGE_PART_COUNT:] / SMALL_TEMPERATURE)
        means = np.vstack([early_mean, tokens.mean(0), (large / large.sum(0)).T @ tokens])
        return _Composition(means, np.sqrt(small.sum(0)), small)


class _StandardScaler(NamedTuple):
    """Converts values to z-scores relative to the normal images."""

    mean: FloatArray
    std: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, epsilon: float = 1e-6) -> Self:
        return cls(values.mean(0), values.std(0) + epsilon)

    def __call__(self, values: FloatArray) -> FloatArray:
        return (values - self.mean) / self.std


class _References(NamedTuple):
    image_indices: NDArray[np.intp]  # [references]: indices in the training set
    means: FloatArray  # [references, width]
    quantised: NDArray[np.int8]  # [references, patches, width]

    def match_patches(self, tokens: FloatArray, excluded_index: int = -1) -> tuple[FloatArray, int]:
        """Return the mismatch with the nearest references other than `excluded_index`, and the nearest one's index."""
        excluded_rows = np.flatnonzero(self.image_indices == excluded_index)
        nearest_rows = find_nearest(tokens.mean(0)[None], self.means, excluded_rows if len(excluded_rows) else None)[1][
            0
        ]
        return compute_mismatch(tokens, normalise_vectors(self.quantised[nearest_rows])), int(
            self.image_indices[nearest_rows[0]]
        )


@dataclass(frozen=True, eq=False)
class PartsModel(NormalModel):
    vocabulary: _Vocabulary
    gaussians: Sequence[Gaussian]
    references: _References
    distance_scaler: _StandardScaler
    area_scaler: _StandardScaler
    mismatch_scaler: _StandardScaler
    maximum_scaler: _StandardScaler
    """For the largest area deviation and the largest patch mismatch."""

    @classmethod
    def fit(cls, normal_tokens: Sequence[PatchTokens]) -> Self:
        vocabulary = _Vocabulary.fit(normal_tokens)
        compositions = (
            vocabulary.compute_composition(image.early_mean, normalise_vectors(image.quantised))[:2]
            for image in normal_tokens
        )
        means, areas = map(np.stack, zip(*compositions, strict=True))
        gaussians, distances = zip(*map(Gaussian.fit, means.swapaxes(0, 1)), strict=True)
        rows = select_coreset(means[:, 1], MAX_REFERENCES)
        references = _References(rows, means[rows, 1], np.stack([normal_tokens[row].quantised for row in rows]))
        sample = np.sort(np.random.default_rng(0).permutation(len(normal_tokens))[:MAX_REFERENCES])
        costs = np.stack(
            [references.match_patches(normalise_vectors(normal_tokens[row].quantised), row)[0] for row in sample]
        )
        # Adding the mean standard deviation keeps a position with little variance from amplifying noise.
        mismatch_scaler = _StandardScaler.fit(costs, costs.std(0).mean() + 1e-6)
        area_scaler = _StandardScaler.fit(areas, _MIN_AREA_STD)
        maxima = np.stack(
            [np.abs(area_scaler(areas[sample])).max(1), smooth_grids(mismatch_scaler(costs)).max((1, 2))], 1
        )
        return cls(
            vocabulary,
            gaussians,
            references,
            _StandardScaler.fit(np.stack(distances, 1)),
            area_scaler,
            mismatch_scaler,
            _StandardScaler.fit(maxima),
        )

    def list_reference_indices(self, image_count: int) -> Sequence[int]:
        return self.references.image_indices.tolist()

    def predict(self, features: Sequence[PatchTokens]) -> list[Prediction]:
        return [self._predict_image(image) for image in features]

    def _predict_image(self, image: PatchTokens) -> Prediction:
        tokens = normalise_vectors(image.quantised)
        composition = self.vocabulary.compute_composition(image.early_mean, tokens)
        (costs, nearest_index) = self.references.match_patches(tokens)
        distances, directions = zip(*map(Gaussian.compute_distance, self.gaussians, composition.means), strict=True)
        early, late, *large = self.distance_scaler(np.array(distances))
        areas = self.area_scaler(composition.areas)
        patches = smooth_grids(self.mismatch_scaler(costs))
        area, layout = self.maximum_scaler(np.array([np.abs(areas).max(), patches.max()]))
        # Softplus, so that a very negative z-score cannot offset a positive one.
        score = float(np.linalg.norm(np.logaddexp(0, [early, late, max(large), area, layout])))

        # Patch mismatch localises a fault. If it is low, the map shows each patch's contribution to the distance.
        contributions = (tokens - composition.means[1]) @ directions[1]
        heat = _scale_to_peak(max(layout, 0) ** 2, patches)
        heat += _scale_to_peak(MIN_REASON_Z_SCORE**2 / 2, smooth_grids(contributions.reshape(costs.shape)))
        part = np.abs(areas).argmax()
        findings = {
            f"The {_name_peak_position(patches)} differs from the same place in the nearest normal images.": layout,
            f"One part covers {'more' if areas[part] > 0 else 'less'} of the image than usual.": area,
            "One part looks different from usual.": max(large),
            "The image as a whole is unlike the normal ones.": max(early, late),
        }
        reasons = [text for text, z_score in findings.items() if z_score >= MIN_REASON_Z_SCORE]
        sentences = reasons[:2] or ["No one thing stands out."]
        return Prediction(score, " ".join(sentences), nearest_index, tuple(sentences), _scale_to_peak(score, heat))

    def save(self, directory: Path) -> None:
        # These keys are the file format, and never follow a renamed field.
        arrays: dict[str, NDArray[np.number]] = {
            "vocabulary.origin": self.vocabulary.origin,
            "vocabulary.centres": self.vocabulary.centres,
            "kept.rows": self.references.image_indices,
            "kept.means": self.references.means,
            "kept.quantised": self.references.quantised,
        }
        scalers = (self.distance_scaler, self.area_scaler, self.mismatch_scaler, self.maximum_scaler)
        for key, scaler in zip(_SCALER_KEYS, scalers, strict=True):
            arrays |= {f"{key}.mean": scaler.mean, f"{key}.spread": scaler.std}
        for index, gaussian in enumerate(self.gaussians):
            arrays |= {f"gaussian{index}.mean": gaussian.mean, f"gaussian{index}.axes": gaussian.axes}
        save_file(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}, directory / "normal.safetensors"
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        arrays = load_file(directory / "normal.safetensors")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("normal.safetensors has values that are not finite")
        model = cls(
            _Vocabulary(arrays["vocabulary.origin"], arrays["vocabulary.centres"]),
            [
                Gaussian(arrays[f"gaussian{index}.mean"], arrays[f"gaussian{index}.axes"])
                for index in range(2 + LARGE_PART_COUNT)
            ],
            _References(arrays["kept.rows"], arrays["kept.means"], arrays["kept.quantised"]),
            *(_StandardScaler(arrays[f"{key}.mean"], arrays[f"{key}.spread"]) for key in _SCALER_KEYS),
        )
        # A trial prediction raises if the shapes are inconsistent.
        model.predict([PatchTokens(model.references.means[0], model.references.quantised[0])])
        return model


def _compute_softmax(logits: FloatArray) -> FloatArray:
    powers = np.exp(logits)  # Cosines over these temperatures cannot overflow.
    shares: FloatArray = powers / powers.sum(1, keepdims=True)
    return shares


def _scale_to_peak(peak: float, grid: FloatArray) -> FloatArray:
    """Rescale `grid` so that its median and everything below become 0, and its maximum `peak`."""
    excess = np.maximum(grid - np.median(grid), 0) + 1e-12
    return (excess * (peak / excess.max())).astype(np.float32)


def _name_peak_position(grid: FloatArray) -> str:
    row, column = (math.floor(3 * (index + 0.5) / len(grid)) for index in divmod(int(grid.argmax()), len(grid)))
    return _POSITION_NAMES[row][column]
