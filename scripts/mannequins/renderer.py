"""Headless OpenGL rendering of a mannequin on a random background."""

from functools import cache

import cv2
import moderngl
import numpy as np
from mannequin import Mannequin, normalize_vectors

IMAGE_SIZE = 384  # pixels

_VERTEX = """#version 330
in vec4 position, material; in vec3 normal, rest; out vec4 colour; out vec3 facing; out vec2 uv;
void main() { gl_Position = position; colour = material; facing = normal; uv = rest.xy + rest.zz * vec2(0.7, 0.2); }
"""
_FRAGMENT = """#version 330
uniform vec3 sun; uniform float ambient; uniform sampler2D pattern;
in vec4 colour; in vec3 facing; in vec2 uv; out vec4 pixel;
void main() {
    vec3 n = normalize(facing);
    float light = ambient * (0.7 - 0.3 * n.z - 0.2 * n.y) + max(dot(n, sun), 0.0);
    pixel = vec4(colour.rgb * (1.0 + 3.0 * colour.a * (texture(pattern, uv).r - 0.5)) * light, 1.0);
}
"""


@cache
def _create_noise_texture() -> np.ndarray:
    rng = np.random.default_rng(0)
    octaves = (rng.standard_normal((cells, cells), np.float32) for cells in (10, 25, 60))
    return sum(cv2.resize(octave, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_CUBIC) for octave in octaves)


def _sample_background(rng: np.random.Generator) -> np.ndarray:
    def sample_colour() -> list[float]:
        return (255 * (rng.uniform(0.1, 0.9) + rng.normal(0, 0.08, 3)).clip(0, 1)).tolist()

    image = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), sample_colour(), np.uint8)
    for _ in range(rng.integers(3, 60)):
        box = rng.uniform(0, IMAGE_SIZE, 2).tolist(), np.exp(rng.uniform(1, 5.5, 2)).tolist(), rng.normal(0, 15)
        cv2.fillConvexPoly(image, cv2.boxPoints(box).astype(np.int32), sample_colour())
    image = (image + _create_noise_texture()[..., None] * rng.uniform(0, 8)).clip(0, 255).astype(np.uint8)
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2))


class Renderer:
    """A camera at the origin that looks along +z, with x right and y down."""

    def __init__(self, faces: np.ndarray) -> None:
        gl = moderngl.create_standalone_context(backend="egl")
        gl.enable(moderngl.DEPTH_TEST | moderngl.CULL_FACE)
        gl.front_face = "cw"
        gl.texture(
            (IMAGE_SIZE, IMAGE_SIZE), 1, (128 + 28 * _create_noise_texture()).clip(0, 255).astype(np.uint8)
        ).use()
        self._program, self._framebuffer = (
            gl.program(_VERTEX, _FRAGMENT),
            gl.simple_framebuffer((IMAGE_SIZE, IMAGE_SIZE)),
        )
        self._framebuffer.use()
        self._dynamic_buffer, self._static_buffer = (
            gl.buffer(reserve=28 * (int(faces.max()) + 1), dynamic=True) for _ in range(2)
        )
        layout = [
            (self._dynamic_buffer, "4f 3f", "position", "normal"),
            (self._static_buffer, "4f 3f", "material", "rest"),
        ]
        self._mesh = gl.vertex_array(self._program, layout, gl.buffer(np.ascontiguousarray(faces, np.int32)))

    def randomize_scene(self, mannequin: Mannequin, rng: np.random.Generator) -> None:
        """Choose new clothes, light, background and sharpness."""
        dressed, material = mannequin.sample_clothing(rng)
        self._mannequin, self._vertices = mannequin, np.c_[dressed, np.ones(len(dressed))].astype(np.float32)
        self._static_buffer.write(np.c_[material, dressed * rng.uniform(0.4, 1.5)].astype(np.float32).tobytes())
        self._program["sun"] = tuple(normalize_vectors(rng.normal([0, -0.8, -0.6], 0.6)) * rng.uniform(0.2, 0.8))
        self._program["ambient"] = rng.uniform(0.4, 0.9)
        self._background, self._blur = _sample_background(rng), rng.uniform(0.4, 1.1)

    def render_image(self, transforms: np.ndarray, focal: float) -> np.ndarray:
        """Return the RGB image for camera-frame segment `transforms` `(15, 3, 4)`. `focal` is in pixels."""
        blended = (self._mannequin.weights @ transforms.reshape(-1, 12).astype(np.float32)).reshape(-1, 3, 4)
        points = np.einsum("vij,vj->vi", blended, self._vertices)
        normals = np.einsum("vij,vj->vi", blended[..., :3], self._mannequin.normals)
        clipped = np.c_[points[:, :2] * (2 * focal / IMAGE_SIZE), points[:, 2] - 1, points[:, 2], normals]
        self._dynamic_buffer.write(clipped.astype(np.float32).tobytes())
        self._framebuffer.clear(0, 0, 0, 0)
        self._mesh.render()
        pixels = np.frombuffer(self._framebuffer.read(components=4), np.uint8).reshape(IMAGE_SIZE, IMAGE_SIZE, 4)
        image = cv2.copyTo(pixels[..., :3].copy(), pixels[..., 3].copy(), self._background.copy())
        return cv2.GaussianBlur(image, (0, 0), self._blur)
