"""From the transmitter to echoes (docs/radar-propagation.md).

On the host, `medium` tabulates the scene's `surfaces`, by the kinds of its objects, and its `air`. `launches` lists
the kernels: `aiming` picks the small targets, `rays` launches the tubes, and `paths` follows them and collects their
`echoes`, with the optics of the `waves` package. `edges` adds the diffraction of the faces that they light, and `rain`
its clutter.
"""
