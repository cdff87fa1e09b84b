"""The detector's losses. Class logits are B×2, mask logits B×2×S×S and masks B×S×S; index 1 is fake."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from forensictool.models.detector import Detector, apply_adain
from forensictool.training.face_batches import NO_DOMAIN, FaceBatch
from forensictool.training.recipe import DetectorLosses


def compute_classification_loss(logits: Tensor, labels: Tensor, label_noise_rate: float) -> Tensor:
    """Return the cross-entropy, allowing for `label_noise_rate` fakes per face that appears genuine."""
    real_log_probability, fake_log_probability = logits.float().log_softmax(1).unbind(1)
    log_noise_rate = real_log_probability.new_tensor(label_noise_rate).log()
    fake_log_probability = torch.logaddexp(fake_log_probability, real_log_probability + log_noise_rate)
    return -torch.where(labels == 1, fake_log_probability, real_log_probability).mean()


def compute_soft_iou_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return 1 − soft IoU over the non-empty `masks`. Cross-entropy alone shrinks low-confidence masks."""
    probabilities = logits.softmax(1)[:, 1]
    intersection, is_forged = (probabilities * masks).sum((1, 2)), masks.any((1, 2))
    union = (probabilities + masks).sum((1, 2)) - intersection
    return ((1 - intersection / union.clamp(min=1)) * is_forged).sum() / is_forged.sum().clamp(min=1)


def compute_mask_loss(logits: Tensor, masks: Tensor, has_mask: Tensor) -> Tensor:
    """Return the mean per-pixel cross-entropy of the faces for which `has_mask` (B,) is true."""
    targets = torch.stack([1 - masks, masks], 1)
    face_losses = functional.cross_entropy(logits, targets, reduction="none").mean((1, 2))
    return (face_losses * has_mask).sum() / has_mask.sum().clamp(min=1)


def compute_contrastive_loss(anchor: Tensor, restyled: Tensor, same_label: Tensor) -> Tensor:
    """Return the cosine similarity of two B×C×h×w feature maps, negated where `same_label` (B,) is true.

    No gradient flows to `anchor`.
    """
    similarity = functional.cosine_similarity(anchor.detach().flatten(1), restyled.flatten(1))
    return torch.where(same_label, -similarity, similarity).mean()


def compute_adversarial_loss(logits: Tensor, domains: Tensor) -> Tensor:
    """Return the cross-entropy of the domain discriminator over the fakes; 0 if there are none."""
    total = functional.cross_entropy(logits, domains, ignore_index=NO_DOMAIN, reduction="sum")
    return total / (domains != NO_DOMAIN).sum().clamp(min=1)


def compute_reversal_strength(progress: float) -> float:
    """Return the gradient reversal coefficient, which rises from 0 to 1 as `progress` does."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def compute_uniformity_loss(embeddings: Tensor) -> Tensor:
    """Return a loss that is lowest when the unit-norm B×D `embeddings` are uniform on the hypersphere."""
    off_diagonal = ~torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
    potentials = (-2 * _compute_squared_distances(embeddings)).exp()
    return (potentials * off_diagonal).sum().div(off_diagonal.sum()).log()


def compute_alignment_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the mean squared distance between same-label `embeddings` (unit-norm B×D, balanced labels)."""
    return (_compute_squared_distances(embeddings) * (labels[:, None] == labels)).mean() * 2


def sample_style_indices(domains: Tensor) -> Tensor:
    """Partition the domains at random into two sets, and return for each face an index from the other set."""
    in_first_set = torch.rand(int(domains.max()) + 1) < 0.5
    partition = in_first_set[domains[1::2]].repeat_interleave(2)  # a real face takes its fake's domain
    return torch.multinomial((partition[:, None] != partition) + 1e-6, 1)[:, 0]


def compute_distillation_losses(
    detector: Detector, weights: DetectorLosses, batch: FaceBatch, progress: float, *, teacher: Detector
) -> dict[str, Tensor]:
    """Return the losses of `compute_detector_losses`, and the distance from the logits of `teacher`."""
    faces = batch.faces.to(detector.mean.device).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        resized = functional.interpolate(faces, teacher.config.image_size, mode="bicubic", antialias=True)
        teacher_logits = teacher(resized.permute(0, 2, 3, 1))
    return compute_detector_losses(detector, weights, batch, progress, teacher_logits)


def compute_detector_losses(
    detector: Detector,
    weights: DetectorLosses,
    batch: FaceBatch,
    progress: float,
    teacher_logits: Tensor | None = None,
) -> dict[str, Tensor]:
    """Return the weighted losses by name. `progress` is the completed fraction of the schedule.

    `teacher_logits` holds B log-odds, the targets of the distillation loss.
    The paper uses two batches from disjoint domains; `sample_style_indices` partitions one batch instead.
    """
    device = detector.mean.device
    faces, labels, masks, has_mask, domains = (tensor.to(device) for tensor in batch)
    content, style, embeddings = detector.extract_features(faces)
    styled = apply_adain(content, style)
    class_logits = detector.compute_class_logits(styled, embeddings)
    losses = {"class": compute_classification_loss(class_logits, labels, weights.traceless)}
    if teacher_logits is not None:
        log_odds = class_logits[:, 1].float() - class_logits[:, 0].float()
        distance = functional.huber_loss(log_odds, teacher_logits.float())
        losses["distillation"] = weights.distillation * distance
    if weights.mask or weights.overlap:
        losses |= _compute_segmentation_losses(detector.compute_mask_logits(styled), masks, has_mask, weights)
    if weights.contrastive:
        style_indices = torch.randperm(len(faces), device=device)
        restyled, same_label = apply_adain(content, style[style_indices]), labels == labels[style_indices]
        losses["contrastive"] = weights.contrastive * compute_contrastive_loss(styled, restyled, same_label)
    if weights.adversarial:
        restyled = apply_adain(content, style[sample_style_indices(batch.domains.cpu()).to(device)])
        domain_logits = detector.compute_domain_logits(restyled, compute_reversal_strength(progress))
        losses["adversarial"] = weights.adversarial * compute_adversarial_loss(domain_logits, domains)
    if weights.uniformity:
        losses["uniformity"] = weights.uniformity * compute_uniformity_loss(embeddings)
    if weights.alignment:
        losses["alignment"] = weights.alignment * compute_alignment_loss(embeddings, labels)
    return losses


def compute_mask_decoder_losses(
    detector: Detector, weights: DetectorLosses, batch: FaceBatch, _progress: float
) -> dict[str, Tensor]:
    """Return the weighted segmentation losses, with gradients for the mask decoder only."""
    faces, _, masks, has_mask, _ = (tensor.to(detector.mean.device) for tensor in batch)
    with torch.no_grad():
        content, style, _ = detector.extract_features(faces)
    return _compute_segmentation_losses(
        detector.compute_mask_logits(apply_adain(content, style)), masks, has_mask, weights
    )


def _compute_segmentation_losses(
    logits: Tensor, masks: Tensor, has_mask: Tensor, weights: DetectorLosses
) -> dict[str, Tensor]:
    losses = {"mask": weights.mask * compute_mask_loss(logits, masks.float(), has_mask)}
    if weights.overlap:
        losses["overlap"] = weights.overlap * compute_soft_iou_loss(logits, masks.float())
    return losses


def _compute_squared_distances(embeddings: Tensor) -> Tensor:
    with torch.autocast(embeddings.device.type, enabled=False):
        return 2 - 2 * embeddings.float() @ embeddings.float().T
