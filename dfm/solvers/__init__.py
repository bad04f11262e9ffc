"""Optimisers: arrays in, arrays out.

Three lengths limit a field. Each is in pixels, and holds for rows and for columns separately.

warp_range
    The largest displacement that the user allows. Pseudo-2D warping also takes None, for no limit.
reach
    The largest displacement that a solver tries. It is always a number: the warp range or, where
    there is none or it is needlessly large, a limit that follows from the images' sizes.
margin
    How far the target extends beyond the template on each side. Solvers are given it as `origin`,
    the target pixel under the template's first when nothing moves. The two-layer solver needs a
    margin of at least its reach. Pseudo-2D warping takes any, and stays inside the target.
"""
