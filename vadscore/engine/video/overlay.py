"""Drawing an event's box and zone on a frame."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright frame."""
Polygon = Sequence[tuple[float, float]]

BOX_COLOUR = (255, 64, 64)
ZONE_COLOUR = (255, 214, 0)


def draw_overlay(image: Image.Image, box: Box | None, zone: Polygon = ()) -> None:
    """Draw outlines on `image`, in place. The box's outline lies outside `box`, so that it hides no small object."""
    draw = ImageDraw.Draw(image)
    line_width = max(2, round(max(image.size) / 400))
    if zone:
        points = [(x * (image.width - 1), y * (image.height - 1)) for x, y in (*zone, zone[0])]
        draw.line(points, ZONE_COLOUR, line_width, joint="curve")
    if box:
        left, top, right, bottom = box
        corners = (
            max(round(left * image.width) - line_width, 0),
            max(round(top * image.height) - line_width, 0),
            min(round(right * image.width) + line_width, image.width) - 1,
            min(round(bottom * image.height) + line_width, image.height) - 1,
        )
        draw.rectangle(corners, outline=BOX_COLOUR, width=line_width)
