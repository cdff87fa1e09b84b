from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from synthetic_case import load_sample_image

from forensictool.detection.faces.detectors import detect_faces
from forensictool.models import low_rank
from forensictool.models.detector import (
    Detector,
    DetectorConfig,
    apply_adain,
    compute_channel_statistics,
    reverse_gradient,
)
from forensictool.training import face_synthesis, loop
from forensictool.training.detector_losses import (
    compute_adversarial_loss,
    compute_classification_loss,
    compute_contrastive_loss,
    compute_detector_losses,
    compute_mask_loss,
    compute_soft_iou_loss,
    sample_style_indices,
)
from forensictool.training.face_batches import NO_DOMAIN, FaceBatch
from forensictool.training.face_crops import detect_landmarks
from forensictool.training.recipe import DetectorLosses, Schedule
from forensictool.training.simmim import compute_masked_pixel_loss
from forensictool.training.style_perturbation import StylePerturber, perturb_style


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_small_detector(**overrides) -> Detector:
    return Detector(DetectorConfig("test_vit", 32, branch_width=8, mask_widths=(4,), **overrides))


def test_adain_transfers_channel_statistics_from_style_to_content():
    content, style = torch.randn(2, 3, 8, 8), 4 * torch.randn(2, 3, 8, 8) + 2

    torch.testing.assert_close(
        compute_channel_statistics(apply_adain(content, style)),
        compute_channel_statistics(style),
        atol=1e-3,
        rtol=0,
    )
    assert apply_adain(torch.ones(1, 3, 4, 4), torch.ones(1, 3, 4, 4)).isfinite().all()


def test_gradient_reversal_keeps_values_and_flips_the_gradient():
    values = torch.tensor([3.0, -1.0], requires_grad=True)
    output = reverse_gradient(values, 0.25)
    output.sum().backward()

    assert (output.tolist(), values.grad.tolist()) == ([3, -1], [-0.25, -0.25])


def test_classifier_output_depends_on_content_features():
    detector, style, pooled_embedding = build_small_detector(), torch.randn(1, 8, 4, 4), torch.zeros(1, 64)
    torch.nn.init.normal_(detector.classifier.weight)

    first, second = (
        detector.compute_class_logits(apply_adain(torch.randn(1, 8, 4, 4), style), pooled_embedding)
        for _ in range(2)
    )

    assert not torch.allclose(first, second)


def test_tuning_norms_freezes_every_matrix_of_the_encoder():
    tuned = [
        value for value in build_small_detector(tune="norms").encoder.parameters() if value.requires_grad
    ]

    assert {value.ndim for value in tuned} == {1}


def test_contrastive_loss_detaches_the_anchor_and_changes_sign_with_the_label():
    anchor, restyled = (torch.randn(1, 4, 2, 2, requires_grad=True) for _ in range(2))
    same, other = (
        compute_contrastive_loss(anchor, restyled, torch.tensor([label])) for label in (True, False)
    )
    same.backward()

    assert same == -other
    assert anchor.grad is None
    assert restyled.grad.any()


def test_label_noise_rate_suppresses_only_the_gradient_of_low_scoring_fakes():
    def compute_gradient(log_odds, label, label_noise_rate):
        logits = torch.tensor([[0.0, log_odds]], requires_grad=True)
        compute_classification_loss(logits, torch.tensor([label]), label_noise_rate).backward()
        return float(logits.grad[0, 1])

    assert compute_gradient(-6, 1, 0) == pytest.approx(-1, abs=0.01)
    assert compute_gradient(-6, 1, 0.1) == pytest.approx(0, abs=0.03)
    assert compute_gradient(6, 0, 0.1) == compute_gradient(6, 0, 0) == pytest.approx(1, abs=0.01)


def test_soft_iou_loss_is_one_minus_the_iou_of_forged_faces():
    masks, logits = torch.zeros(2, 4, 4), torch.zeros(2, 2, 4, 4)
    masks[1, :2] = 1
    logits[:, 0, 1:] = logits[:, 1, :1] = 30

    assert float(compute_soft_iou_loss(logits, masks)) == pytest.approx(0.5)
    assert compute_soft_iou_loss(logits[:1], masks[:1]) == 0


def test_the_adversarial_loss_of_real_faces_is_zero():
    assert compute_adversarial_loss(torch.randn(4, 3), torch.full((4,), NO_DOMAIN)) == 0


@pytest.mark.parametrize(
    "synthesize_fake",
    [
        face_synthesis.synthesize_self_blend,
        face_synthesis.synthesize_warp_blend,
        partial(face_synthesis.synthesize_self_blend, restyle=np.invert),
        lambda face, points, rng: face_synthesis.blend_reconstruction(face, ~face, points, rng),
    ],
    ids=["SBI", "FWA", "restyled", "redrawn"],
)
def test_a_synthesised_fake_differs_only_inside_its_mask(synthesize_fake):
    face = load_sample_image("admiral")[:, 60:420].copy()
    points = detect_landmarks(face, detect_faces(face)[0])
    for seed in range(5):
        real, fake, mask = synthesize_fake(face, points, np.random.default_rng(seed))
        changed = (real != fake).any(2)
        assert changed.any()
        assert not changed[mask == 0].any()


def build_small_batch():
    labels = torch.tensor([0, 1] * 4)
    domains = torch.tensor([NO_DOMAIN, 0, NO_DOMAIN, 1, NO_DOMAIN, 2, NO_DOMAIN, 3])
    masks = (torch.rand(8, 32, 32) < 0.5) & (labels[:, None, None] == 1)
    return FaceBatch(torch.randint(0, 256, (8, 32, 32, 3)), labels, masks, torch.ones(8, dtype=bool), domains)


def has_gradient(module):
    return any(value.grad is not None and value.grad.any() for value in module.parameters())


def test_style_branch_preserves_the_scale_of_its_input():
    detector, faces = build_small_detector().eval(), build_small_batch().faces
    before = compute_channel_statistics(detector.extract_features(faces).style)[1]
    detector.project.weight.data *= 50

    assert compute_channel_statistics(detector.extract_features(faces).style)[1].mean() > 3 * before.mean()


@pytest.mark.parametrize(
    ("loss", "branch"), [("contrastive", "style_branch"), ("adversarial", "content_branch")]
)
def test_each_generalization_loss_backpropagates_to_its_branch(loss, branch):
    detector = build_small_detector()

    compute_detector_losses(detector, DetectorLosses(), build_small_batch(), 0.5)[loss].backward()

    assert has_gradient(getattr(detector, branch))


def test_style_donors_come_from_other_domains():
    domains = torch.tensor([[NO_DOMAIN, domain] for domain in list(range(20)) * 2]).flatten()

    donors = sample_style_indices(domains)

    assert (domains[1::2].repeat_interleave(2) != domains[donors | 1]).all()


def test_mask_decoder_overfits_one_mask():
    detector, stylized, mask = build_small_detector(), torch.randn(1, 8, 8, 8), torch.zeros(1, 32, 32)
    mask[:, 8:24, 4:20] = 1
    optimizer = torch.optim.Adam(detector.mask_decoder.parameters(), 0.03)
    for _ in range(150):
        optimizer.zero_grad()
        compute_mask_loss(logits := detector.compute_mask_logits(stylized), mask, torch.ones(1)).backward()
        optimizer.step()

    assert logits.min() < 0
    assert (logits.argmax(1) == mask).float().mean() > 0.97


def test_style_perturbation_is_identity_at_beta_zero_and_keeps_std_positive():
    style = torch.randn(2, 64, 4, 4)

    torch.testing.assert_close(perturb_style(style, torch.tensor(0.0)), compute_channel_statistics(style))
    assert perturb_style(style, torch.tensor(1.0))[1].min() > 0


@pytest.mark.parametrize("loss", ["content", "style"])
def test_style_decoder_gets_gradients_through_the_frozen_encoder(loss):
    restyler = StylePerturber(build_small_detector(), (16, 16), 0.1)

    restyler.compute_losses(build_small_batch().faces)[loss].backward()

    assert has_gradient(restyler.decoder)
    assert not has_gradient(restyler.detector)


@pytest.mark.parametrize("trained", ["detector", "decoder"])
def test_each_phase_leaves_the_other_network_unchanged(trained):
    restyler = StylePerturber(build_small_detector(), (16, 16), 0.1)
    before = {name: value.clone() for name, value in restyler.state_dict().items()}
    phases = {
        "detector": partial(compute_detector_losses, restyler.detector, DetectorLosses()),
        "decoder": lambda batch, _progress: restyler.compute_losses(batch.faces),
    }

    def sample_batch(_rng):
        restyler.perturb_image(np.zeros((40, 40, 3), np.uint8))
        return build_small_batch()

    schedule = Schedule(steps=2, learning_rate=0.01, weight_decay=0.1)
    loop.fit_module(
        restyler, loop.TrainingStep(sample_batch, [phases[trained]]), schedule, Path("checkpoint"), "run"
    )

    changed = [name for name, value in restyler.state_dict().items() if not torch.equal(value, before[name])]
    assert {name.partition(".")[0] for name in changed} == {trained}


def test_simmim_loss_covers_only_masked_pixels():
    target, mask = torch.rand(1, 4, 4, 3), torch.arange(16).view(1, 4, 4, 1) < 8

    assert compute_masked_pixel_loss(torch.where(mask, target + 1, 99), target, mask) == pytest.approx(1)


@pytest.mark.parametrize(("tune", "layers"), [("effort", {"attn"}), ("low-rank", {"attn", "mlp"})])
def test_low_rank_adapters_start_as_identity_and_merge_without_changing_the_output(tune, layers):
    baseline, faces = build_small_detector().eval(), build_small_batch().faces
    torch.manual_seed(0)
    tuned = build_small_detector(tune=tune, rank=1).eval()
    if tune == "effort":
        low_rank.initialize_from_minor_components(tuned.encoder)
    matrices = {
        name: value
        for name, value in tuned.encoder.named_parameters()
        if value.requires_grad and value.ndim > 1
    }

    torch.testing.assert_close(tuned.encode_faces(faces), baseline.encode_faces(faces))
    assert {tuple(name.split(".")[2::2]) for name in matrices} == set(product(layers, ("up", "down")))
    for value in matrices.values():
        value.data += 0.1
    before = tuned.encode_faces(faces)
    low_rank.merge_adapters(tuned)
    torch.testing.assert_close(tuned.encode_faces(faces), before)
    assert not torch.allclose(before[1], baseline.encode_faces(faces)[1])
