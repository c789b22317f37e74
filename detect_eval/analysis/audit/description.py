"""What a split holds: objects by class and size, and objects an image. Shapes: I images, K classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detect_eval.arrays import Floats, Ints, distinct
from detect_eval.data import GroundTruth
from detect_eval.diagnosis.label_faults import regions, sides_in_pixels

SIZES = ("small", "medium", "large")
SIZE_LIMITS = (32**2, 96**2)  # COCO's, in square pixels
FEWEST_OBJECTS = 10  # with fewer, one object moves a class's recall by more than 0.1


def areas_in_pixels(truth: GroundTruth) -> Floats:
    """Of each object; NaN where that is unknown."""
    return np.asarray(sides_in_pixels(truth).prod(1)) if truth.normalised else truth.objects.area


@dataclass(frozen=True, eq=False)
class Description:
    """Crowds, groups and areas to ignore are counted apart, as they are not objects to be found."""

    truth: GroundTruth
    objects: Ints  # (K,)
    images: Ints  # (K,) that hold an object of the class
    by_size: Ints | None  # (K, 3); of the objects on images of a known size, if there are any
    per_image: Ints  # (I,)
    regions: int

    @classmethod
    def of(cls, truth: GroundTruth) -> "Description":
        is_single, count = ~regions(truth.objects), len(truth.classes)
        image, classes = truth.objects.image[is_single].astype(np.int64), truth.objects.cls[is_single]
        area = areas_in_pixels(truth)[is_single]
        has_size = ~np.isnan(area)
        cell = classes * len(SIZES) + np.searchsorted(SIZE_LIMITS, area, "right")
        by_size = np.bincount(cell[has_size], minlength=count * len(SIZES)).reshape(count, len(SIZES))
        return cls(
            truth,
            objects=np.bincount(classes, minlength=count),
            images=np.bincount(distinct(np.sort(image * count + classes)) % count, minlength=count),
            by_size=by_size if has_size.any() and truth.account.shapes != {"cuboid"} else None,
            per_image=np.bincount(image, minlength=len(truth.images)),
            regions=int((~is_single).sum()),
        )

    @property
    def rare_classes(self) -> list[str]:
        """Those with too few objects for their AP to mean much, the rarest first."""
        order = np.argsort(self.objects, kind="stable").tolist()
        return [self.truth.classes.names[at] for at in order if 0 < self.objects[at] < FEWEST_OBJECTS]

    @property
    def unused_classes(self) -> list[str]:
        return [self.truth.classes.names[at] for at in np.flatnonzero(self.objects == 0).tolist()]

    def classes(self) -> list[dict[str, Any]]:
        catalogue, objects = self.truth.classes, self.objects.tolist()
        sizes = [[None] * len(SIZES)] * len(catalogue) if self.by_size is None else self.by_size.tolist()
        return [
            {"id": id, "name": name, "images": images, "objects": count, **dict(zip(SIZES, by_size, strict=True))}
            for id, name, images, count, by_size in zip(
                catalogue.ids, catalogue.names, self.images.tolist(), objects, sizes, strict=True
            )
        ]

    def objects_per_image(self) -> dict[str, Any]:
        return {
            "mean": float(self.per_image.mean()),
            "median": float(np.median(self.per_image)),
            "most": int(self.per_image.max()),
            "empty_images": int((self.per_image == 0).sum()),
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "classes": self.classes(),
            "regions": self.regions,
            "objects_per_image": self.objects_per_image(),
            "rare_classes": self.rare_classes,
            "unused_classes": self.unused_classes,
        }
