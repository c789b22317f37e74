"""Small detection data sets for the tests of operating points."""

import numpy as np

import detect_eval

NAMES = ("cat", "dog", "eel")


def coco_data(objects, detections, images=3, **image_fields):
    """COCO data from objects (image, class, place[, fields]) and detections (image, class, place, score).

    Boxes at the same place coincide, and boxes at different places do not touch.
    """

    def shape(image, name, place):
        return {"image_id": image, "category_id": NAMES.index(name) + 1, "bbox": [20 * place, 0, 10, 10]}

    truth = {
        "images": [{"id": at, **{key: values[at] for key, values in image_fields.items()}} for at in range(images)],
        "categories": [{"id": at + 1, "name": name} for at, name in enumerate(NAMES)],
        "annotations": [
            {"id": at + 1, "area": 100, **shape(*row[:3]), **dict(*row[3:])} for at, row in enumerate(objects)
        ],
    }
    return truth, [{**shape(*row[:3]), "score": row[3]} for row in detections]


def evaluated(objects, detections, images=3, /, **options):
    return detect_eval.evaluate(*coco_data(objects, detections, images), **options)


def random_scene(seed, images=60):
    """Cats and dogs, found with tied scores, duplicates, wrong classes and false alarms. There are no eels."""
    random = np.random.default_rng(seed)
    objects, detections = [], []
    for image in range(images):
        for place in range(random.integers(5)):
            name, other = random.permutation(NAMES[:2]).tolist()
            objects.append((image, name, place))
            for label, chance, mean in ((name, 0.9, 0.7), (name, 0.1, 0.3), (other, 0.2, 0.4)):
                if random.random() < chance:
                    detections.append((image, label, place, round(random.beta(8 * mean, 8 - 8 * mean), 2)))
        detections += [
            (image, str(random.choice(NAMES)), 9, round(random.beta(2, 5), 2)) for _ in range(random.poisson(1))
        ]
    return objects, detections, images
