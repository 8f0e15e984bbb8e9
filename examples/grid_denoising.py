"""Denoise a synthetic image of three shades with a Potts model, which rewards equal neighbours."""

import numpy as np

import structpred as sp

SHADES = ".+#"


def generate_image(rng):
    """A disc in a ring, and a copy in which a quarter of the pixels are drawn at random."""
    rows, columns = np.mgrid[-1:1:16j, -1:1:32j]
    clean = 2 - np.digitize(np.hypot(rows, columns), [0.45, 0.9])
    return clean, np.where(rng.random(clean.shape) < 0.25, rng.integers(3, size=clean.shape), clean)


def main():
    clean, noisy = generate_image(np.random.default_rng(0))
    identity = np.eye(len(SHADES))

    graph = sp.FactorGraph()
    pixel = graph.categorical(identity[noisy], name="pixel")
    graph.add(sp.Table([pixel[:-1], pixel[1:]], 0.6 * identity), name="vertical")
    graph.add(sp.Table([pixel[:, :-1], pixel[:, 1:]], 0.6 * identity), name="horizontal")
    best = sp.solve(graph, "exact")

    for rows in zip(noisy, best[pixel], strict=True):
        print(*("".join(SHADES[shade] for shade in row) for row in rows), sep="    ")
    before, after = (noisy != clean).sum(), (best[pixel] != clean).sum()
    print(f"{best.status}: {before} wrong pixels became {after}")
    return best.status, before, after


if __name__ == "__main__":
    main()
