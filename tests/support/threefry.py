"""The random numbers that a model should draw, in numpy."""

import math

import numpy as np

ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))


def threefry(counter, key):
    """Threefry-4x32-20 as the paper has it: mix two pairs, then exchange the odd words."""
    key = np.array([*key, np.bitwise_xor.reduce([0x1BD11BDA, *key])], np.uint32)[:, None]
    x = np.array(np.broadcast_arrays(*counter), np.uint32).reshape(4, -1) + key[:4]
    for step in range(20):
        by = np.array(ROTATIONS[step % 8], np.uint32)[:, None]
        x[::2] += x[1::2]
        x[1::2] = ((x[1::2] << by | x[1::2] >> 32 - by) ^ x[::2])[::-1]
        if step % 4 == 3:
            x += np.roll(key, -(step // 4 + 1), 0)[:4]
            x[3] += step // 4 + 1
    return x


def words(count, draw, key):
    blocks = threefry([np.arange(16 * math.ceil(count / 64)), 0, draw, 0], key)
    return blocks.reshape(4, -1, 16).transpose(1, 0, 2).ravel()[:count]


def uniforms(count, draw, key):
    return (words(count, draw, key) >> 8).astype(np.float32) / 2**24
