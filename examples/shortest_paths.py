"""Decision-focused learning: predict the travel times on a grid, in order to choose routes.

The data is the synthetic task of Elmachtoub and Grigas (2022). Times are polynomial in the
features, so a linear model cannot fit them, and it matters which errors its loss tolerates.
"""

import torch

import structpred as sp

SIDE, FEATURE_COUNT, DEGREE, NOISE = 5, 5, 6, 0.5
EDGES = [(node, node + 1) for node in range(SIDE**2) if (node + 1) % SIDE]  # east
EDGES += [(node, node + SIDE) for node in range(SIDE**2 - SIDE)]  # south


def generate_data(count):
    """Return features [example, feature] and travel times [example, edge]."""
    features, weights = torch.randn(count, FEATURE_COUNT), torch.rand(FEATURE_COUNT, len(EDGES))
    times = ((features @ weights.round() / FEATURE_COUNT**0.5 + 3) ** DEGREE + 1) / 3.5**DEGREE
    return features, times * torch.empty_like(times).uniform_(1 - NOISE, 1 + NOISE)


def build_graph(times):
    graph = sp.FactorGraph()
    x = graph.binary(-times)
    graph.add(sp.Path(x, EDGES, source=0, target=SIDE**2 - 1))
    return graph, x


def find_routes(times):
    graph, x = build_graph(times)
    return torch.from_numpy(sp.solve(graph)[x])


def compute_spo_plus_loss(predicted, times):
    graph, x = build_graph(predicted)
    return sp.nn.compute_spo_plus_loss(graph, {x: -times}, batched=True)


def compute_fenchel_young_loss(predicted, times):
    graph, x = build_graph(predicted)
    return sp.nn.PerturbedSolver(4).compute_loss(graph, {x: find_routes(times)}, batched=True)


def compute_route_error(predicted, times):
    """Count the wrong edges, which is differentiable through the layer."""
    graph, x = build_graph(predicted)
    routes = sp.nn.ImplicitMLE(temperature=0.5, step_size=1.0)(graph)[x]
    return (routes - find_routes(times).float()).square().sum()


LOSSES = {
    "squared error": torch.nn.functional.mse_loss,
    "SPO+": compute_spo_plus_loss,
    "perturbed Fenchel-Young": compute_fenchel_young_loss,
    "I-MLE": compute_route_error,
}


def train_model(compute_loss, features, times, step_count=300):
    model = torch.nn.Linear(FEATURE_COUNT, len(EDGES))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    for batch in torch.randint(len(features), (step_count, 32)):
        optimizer.zero_grad()
        compute_loss(model(features[batch]), times[batch]).backward()
        optimizer.step()
        schedule.step()
    return model


def main():
    torch.manual_seed(0)
    (features, test_features), (times, test_times) = (data.chunk(2) for data in generate_data(2000))
    shortest_time, regrets = test_times[find_routes(test_times)].sum(), {}
    for name, compute_loss in LOSSES.items():
        routes = find_routes(train_model(compute_loss, features, times)(test_features))
        regrets[name] = (test_times[routes].sum() / shortest_time - 1).item()
        print(f"{name}: routes take {regrets[name]:.1%} longer than the shortest")
    return regrets


if __name__ == "__main__":
    main()
