"""The transition parser's network: shared embeddings and BiLSTM, and per-task classifiers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sdp.encoders import TokenBatch, Vocabulary
from sdp.encoders.bilstm import BiLSTM
from sdp.encoders.embeddings import DropoutEmbedding, TokenEmbeddings
from sdp.encoders.linear import PaddedLinear
from sdp.encoders.vocabulary import RESERVED_COUNT
from sdp.encoders.weights import initialize_weights
from sdp.settings import Settings
from sdp.transition_parser.classifiers import FeatureLayer, RemoteClassifier, TransitionClassifier
from sdp.transition_parser.features import FEATURE_TABLES, REMOTE_ENDPOINT_FEATURES, FeatureSet
from sdp.transition_parser.inputs import Lexicon, TokenFeatures
from sdp.transition_parser.task import TransitionTask

#: α of frequency-based dropout, for (shape, prefix, suffix) and (tag, relation, entity type).
_SPELLING_ALPHAS, _SYNTAX_ALPHAS = (0.2, 0.2, 0.2), (0.2, 0.5, 0.2)


class TaskHead(nn.Module):
    """One task's classifiers."""

    def __init__(
        self,
        task: TransitionTask,
        width: int,
        punctuation_count: int,
        layer_count: int,
        settings: Settings,
    ) -> None:
        super().__init__()
        punctuation_size = RESERVED_COUNT + punctuation_count
        sizes = {"token": width, "label": len(task.labels), "punctuation": punctuation_size}
        features = FeatureSet.build_from_table(
            FEATURE_TABLES[settings.features], task.has_node_labels
        )
        first = FeatureLayer(features, sizes, settings.mlp_size, settings)
        self.transitions = TransitionClassifier(
            first, layer_count, len(task.system.actions), settings
        )
        self.remotes = None
        if task.bottom_up and task.remote_labels:
            features = FeatureSet.build_from_table(REMOTE_ENDPOINT_FEATURES)
            first = FeatureLayer(features, sizes, settings.remote_size, settings)
            class_count = 1 + len(task.remote_labels)
            self.remotes = RemoteClassifier(first, len(task.labels), class_count, settings)


class TransitionParserNetwork(nn.Module):
    def __init__(
        self,
        vocabulary: Vocabulary,
        lexicon: Lexicon,
        tasks: Sequence[TransitionTask],
        settings: Settings,
    ) -> None:
        super().__init__()
        self.embeddings = TokenEmbeddings(vocabulary, settings)
        self.syntax = nn.ModuleList(
            map(DropoutEmbedding, lexicon.syntax, settings.syntax_sizes, _SYNTAX_ALPHAS)
        )
        self.spellings = nn.ModuleList(
            map(DropoutEmbedding, lexicon.spellings, settings.spelling_sizes, _SPELLING_ALPHAS)
        )
        size = self.embeddings.size + sum(settings.syntax_sizes) * bool(lexicon.syntax)
        self.input_layer: nn.Module = nn.Identity()
        if settings.input_layer_size:
            self.input_layer = nn.Sequential(
                PaddedLinear(size, settings.input_layer_size), nn.ReLU()
            )
            size = settings.input_layer_size

        self.private = None
        if len(tasks) > 1 and settings.private_lstm_size:
            settings = settings.model_copy(update={"lstm_size": settings.private_lstm_size})
            self.private = BiLSTM(size, settings)
        self.shared = BiLSTM(size, settings)

        width = self.shared.size + sum(settings.spelling_sizes)
        punctuation_count = len(lexicon.spellings[3])
        main_width = width + (self.private.size if self.private else 0)
        self.heads = [
            TaskHead(tasks[0], main_width, punctuation_count, settings.mlp_layers, settings)
        ]
        self.heads += [TaskHead(task, width, punctuation_count, 1, settings) for task in tasks[1:]]
        self.registered_heads = nn.ModuleList(self.heads)  # the list preserves the static type
        initialize_weights(self, settings)

    def forward(self, tokens: TokenBatch, inputs: TokenFeatures, task_index: int) -> Tensor:
        """Return the token vectors [sentence, position, width] for the classifiers of a task."""
        syntax, spellings = (
            torch.as_tensor(part, device=tokens.words.device).unbind(dim=-1)
            for part in (inputs.syntax, inputs.spellings)
        )
        syntax_vectors = (table(column) for table, column in zip(self.syntax, syntax, strict=False))
        embedded = self.input_layer(torch.cat([self.embeddings(tokens), *syntax_vectors], dim=-1))
        encoders = (
            [self.shared, self.private] if self.private and task_index == 0 else [self.shared]
        )
        parts = [encoder(embedded, tokens.lengths) for encoder in encoders]
        parts += [table(column) for table, column in zip(self.spellings, spellings, strict=True)]
        return torch.cat(parts, dim=-1)
