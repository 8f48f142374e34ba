"""The output `CameraParams`. Its matrices multiply row vectors, in the stage's axes and units."""

import numpy as np

from sensor_sim.camera.attributes import COEFFICIENTS, OPENCV, ORTHOGRAPHIC
from sensor_sim.camera.profile import CameraProfile
from sensor_sim.rigid import Floats, invert, pose
from sensor_sim.sensors.params import Params, scalars
from sensor_sim.sensors.reference import AXES


def camera_params(profile: CameraProfile, sensor_pose: Floats, to_stage: Floats) -> Params:
    """One camera's params. `to_stage` [3, 3] leads from the world's axes and metres to the stage's."""
    lens, usd, units_per_m = profile.lens, profile.usd, float(np.linalg.norm(to_stage[0]))
    on_stage = pose(to_stage @ sensor_pose[:, :3] @ AXES["camera"].T / units_per_m, to_stage @ sensor_pose[:, 3])
    near, far = profile.near_m * units_per_m, profile.far_m * units_per_m
    terms = dict.fromkeys(COEFFICIENTS[OPENCV], 0.0)
    terms |= zip(COEFFICIENTS.get(lens.model, ()), lens.coefficients, strict=True)
    vectors = {
        "view_matrix": np.vstack([invert(on_stage), (0, 0, 0, 1)]).T,
        "projection_matrix": _projection(profile, near, far, units_per_m),
        "near_far": (near, far),
        "lens_p": [terms[name] for name in ("p1", "p2")],
        "lens_s": [terms[name] for name in ("s1", "s2", "s3", "s4")],
    }
    is_parallel = lens.model == ORTHOGRAPHIC
    return {
        **{name: np.ascontiguousarray(values, np.float32) for name, values in vectors.items()},
        "render_product_resolution": np.array(profile.resolution, np.uint32),
        "camera_model": np.frombuffer(lens.model.encode(), np.uint8),
        **scalars(
            np.float32,
            meters_per_scene_unit=1 / units_per_m,
            focal_length=usd.focalLength if is_parallel else lens.fx * usd.horizontalAperture / lens.width,
            focal_distance=usd.focusDistance,
            f_stop=usd.fStop,
            fov_x_radians=lens.fov_x_rad,
            ftheta_width=lens.width,
            ftheta_height=lens.height,
            ftheta_cx=lens.cx,
            ftheta_cy=lens.cy,
            ftheta_max_fov=np.degrees(lens.fov_x_rad),
            **{f"ftheta_poly_{letter}": terms[f"k{number}"] for number, letter in enumerate("abcdef", 1)},
        ),
    }


def _projection(profile: CameraProfile, near: float, far: float, units_per_m: float) -> Floats:
    """As OpenGL and USD have it, without the lens's distortion."""
    lens, matrix = profile.lens, np.zeros((4, 4))
    scales = np.array([2 * lens.fx / lens.width, 2 * lens.fy / lens.height])
    centre = np.array([(2 * lens.cx + 1) / lens.width - 1, 1 - (2 * lens.cy + 1) / lens.height])
    if lens.model == ORTHOGRAPHIC:
        matrix[:3, :3] = np.diag([*scales / units_per_m, -2 / (far - near)])
        matrix[3] = *centre, -(far + near) / (far - near), 1
    else:
        matrix[:2, :2] = np.diag(scales)
        matrix[2], matrix[3, 2] = (*-centre, -(far + near) / (far - near), -1), -2 * far * near / (far - near)
    return matrix
