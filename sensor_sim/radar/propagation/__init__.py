"""From the transmitter to echoes.

`aiming` picks the small targets, `rays` launches the tubes, and `paths` follows them with the optics of `scattering`.
"""
