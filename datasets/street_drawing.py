"""Flat drawings of a street, for make_example.py. Each thing fills its box exactly."""

import math
import random

from PIL import Image, ImageChops, ImageDraw

WIDTH, HEIGHT = 640, 400
HORIZON, KERB = 170, 242  # the rows where sizes shrink to nothing, and where the road begins
ZOOM = 3  # drawn large and then shrunk, for smooth edges

Box = tuple[float, float, float, float]

# The sky at the top and at the horizon, and the colour of the light.
LIGHT = {
    "day": ("#7db9e8", "#dcefff", "#ffffff"),
    "dusk": ("#6d6aae", "#ffc28a", "#f0cdb8"),
    "night": ("#1c2858", "#4d5f9c", "#6672a0"),
}
PAINTS = ("#d9483b", "#2f74c0", "#f2f2ee", "#f0b429", "#2e9e78", "#8a5bb5", "#ec7f3b")
WALLS = ("#d9b99b", "#c98f7a", "#b8c4cc", "#e6d6b8", "#9fb1bd", "#cfa98f")
SKINS = ("#f1c7a5", "#d39b6f", "#9a6644", "#6b442c")
GLASS, DARK = "#cfe8f5", "#23262d"


class Pen:
    """Draws in fractions of a box, mirrored if asked."""

    def __init__(self, canvas: ImageDraw.ImageDraw, box: Box, mirrored: bool = False) -> None:
        self.canvas, self.mirrored = canvas, mirrored
        self.x, self.y, self.width, self.height = (value * ZOOM for value in box)

    def points(self, *values: float) -> list[tuple[float, float]]:
        pairs = zip(values[::2], values[1::2], strict=True)
        return [(self.x + (1 - u if self.mirrored else u) * self.width, self.y + v * self.height) for u, v in pairs]

    def block(self, colour: str, *corners: float, radius: float = 0) -> None:
        (left, right), (top, bottom) = map(sorted, zip(*self.points(*corners), strict=True))
        self.canvas.rounded_rectangle([round(v) for v in (left, top, right, bottom)], int(radius * self.height), colour)

    def polygon(self, colour: str, *values: float) -> None:
        self.canvas.polygon(self.points(*values), colour)

    def line(self, colour: str, thickness: float, *values: float) -> None:
        self.canvas.line(self.points(*values), colour, max(2, round(thickness * self.height)), joint="curve")

    def disc(self, colour: str | None, u: float, v: float, radius: float, rim: str | None = None) -> None:
        (x, y), reach = self.points(u, v)[0], radius * self.height
        self.canvas.ellipse((x - reach, y - reach, x + reach, y + reach), colour, rim, max(2, round(reach / 6)))


def wheels(pen: Pen, radius: float) -> None:
    for u in (0.21, 0.79):
        pen.disc(DARK, u, 1 - radius, radius)
        pen.disc("#b9bec6", u, 1 - radius, radius / 2)


def car(pen: Pen, rng: random.Random) -> None:
    paint = rng.choice(PAINTS)
    pen.polygon(paint, 0.1, 0.42, 0.25, 0, 0.62, 0, 0.8, 0.42)
    pen.block(paint, 0, 0.36, 1, 0.83, radius=0.13)
    pen.polygon(GLASS, 0.18, 0.36, 0.28, 0.08, 0.43, 0.08, 0.43, 0.36)
    pen.polygon(GLASS, 0.46, 0.36, 0.46, 0.08, 0.6, 0.08, 0.72, 0.36)
    pen.block("#fff3b0", 0.94, 0.47, 1, 0.58)
    wheels(pen, 0.2)


def bus(pen: Pen, rng: random.Random) -> None:
    pen.block(rng.choice(PAINTS), 0, 0, 1, 0.88, radius=0.1)
    for window in range(5):
        pen.block(GLASS, 0.04 + 0.16 * window, 0.13, 0.175 + 0.16 * window, 0.45, radius=0.03)
    pen.block(GLASS, 0.86, 0.13, 0.97, 0.72, radius=0.03)
    pen.block("#3b4250", 0, 0.56, 0.83, 0.6)
    wheels(pen, 0.14)


def person(pen: Pen, rng: random.Random) -> None:
    shirt = rng.choice(PAINTS)
    pen.line("#27344f", 0.085, 0.24, 1, 0.5, 0.52, 0.76, 1)
    pen.line(shirt, 0.065, 0.06, 0.55, 0.32, 0.24, 0.68, 0.24, 0.94, 0.55)
    pen.block(shirt, 0.27, 0.2, 0.73, 0.6, radius=0.05)
    pen.disc(rng.choice(SKINS), 0.5, 0.095, 0.095)


def crowd(pen: Pen, rng: random.Random) -> None:
    for place in range(16):
        box = pen.x + (pen.width - pen.height * 0.4) * place / 15, pen.y + pen.height * 0.1 * (place % 2)
        person(Pen(pen.canvas, tuple(v / ZOOM for v in (*box, pen.height * 0.4, pen.height * 0.9))), rng)


def bicycle(pen: Pen, rng: random.Random) -> None:
    for u in (0.21, 0.79):
        pen.disc(None, u, 0.67, 0.33, rim=DARK)
    frame = (0.21, 0.67, 0.37, 0.25, 0.7, 0.22, 0.47, 0.69, 0.21, 0.67, 0.47, 0.69, 0.34, 0.12)
    paint = rng.choice(PAINTS)
    pen.line(paint, 0.055, *frame)
    pen.line(paint, 0.055, 0.79, 0.67, 0.67, 0.04)
    pen.line(DARK, 0.06, 0.27, 0.11, 0.41, 0.11)
    pen.line(DARK, 0.06, 0.61, 0.03, 0.74, 0.03)


def traffic_light(pen: Pen, rng: random.Random) -> None:
    pen.line("#59606b", 0.07, 0.5, 1, 0.5, 2.6)
    pen.block(DARK, 0, 0, 1, 1, radius=0.1)
    lit = rng.randrange(3)
    for lamp, colour in enumerate(("#ff5040", "#ffc533", "#3ddc84")):
        pen.disc(colour if lamp == lit else "#4b505a", 0.5, 0.19 + 0.31 * lamp, 0.125)


def stop_sign(pen: Pen, rng: random.Random) -> None:
    pen.line("#59606b", 0.08, 0.5, 1, 0.5, 2.6)
    for colour, reach in (("#ffffff", 0.54), ("#d22f27", 0.48)):
        turns = [math.pi * (corner + 0.5) / 4 for corner in range(8)]
        pen.polygon(colour, *(0.5 + reach * wave(turn) for turn in turns for wave in (math.cos, math.sin)))
    pen.canvas.text(pen.points(0.5, 0.5)[0], "STOP", "#ffffff", anchor="mm", font_size=pen.height * 0.3)


SPRITES = {
    "car": car,
    "bus": bus,
    "person": person,
    "crowd": crowd,
    "bicycle": bicycle,
    "traffic light": traffic_light,
    "stop sign": stop_sign,
}


def backdrop(canvas: ImageDraw.ImageDraw, rng: random.Random, time_of_day: str, shift: int) -> None:
    ground, left = KERB - 22, -shift
    while left < WIDTH:
        width, height = rng.randint(60, 120), rng.randint(70, 185)
        house = Pen(canvas, (left, ground - height, width, height))
        house.block(rng.choice(WALLS), 0, 0, 1, 1)
        for x in range(left + 9, left + width - 16, 20):
            for y in range(ground - height + 12, ground - 24, 26):
                lit = rng.random() < 0.5 and time_of_day != "day"
                Pen(canvas, (x, y, 11, 15)).block("#fff2a8" if lit else "#7f97ab", 0, 0, 1, 1)
        left += width
        if rng.random() < 0.5:
            tree = Pen(canvas, (left, ground - 70, 50, 70))
            tree.block("#7a5a40", 0.44, 0.5, 0.56, 1)
            tree.disc("#5c9e5a", 0.5, 0.34, 0.34)
            left += 50
    whole = Pen(canvas, (0, 0, 1, 1))
    whole.block("#c9c6bf", 0, ground, WIDTH, KERB)
    whole.block("#747a85", 0, KERB, WIDTH, HEIGHT)
    for x in range(-shift, WIDTH, 90):
        whole.block("#e8e6dc", x, 312, x + 46, 316)


def draw_street(things: list[tuple[str, Box]], time_of_day: str, place: int, frame: int) -> Image.Image:
    """The frames of one ``place`` share their houses, which slide by."""
    top, low, light = LIGHT[time_of_day]
    size = WIDTH * ZOOM, HEIGHT * ZOOM
    street = Image.new("RGBA", size)
    canvas, rng = ImageDraw.Draw(street), random.Random(frame)
    backdrop(canvas, random.Random(place), time_of_day, (frame - 1) % 4 * 35)
    for kind, box in sorted(things, key=lambda thing: thing[1][1] + thing[1][3]):
        SPRITES[kind](Pen(canvas, box, mirrored=rng.random() < 0.5), rng)
    fade = Image.linear_gradient("L").resize(size).point(lambda level: min(255, level // 8 * 16))
    sky = Image.composite(Image.new("RGBA", size, low), Image.new("RGBA", size, top), fade)
    sky.alpha_composite(ImageChops.multiply(street, Image.new("RGBA", size, light)))
    return sky.convert("RGB").reduce(ZOOM).quantize(128, Image.Quantize.FASTOCTREE)
