"""Windows, pooling and attention as plain tensor functions.

Shape letters: B images, H x W tokens, C channels, h heads of d channels, N windows of M x M tokens,
Q = M * M queries and K plain keys a window, P pooled keys, S = 2 (M + halo) - 1 offsets an axis.
"""
