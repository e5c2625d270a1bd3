# The papers' own numbers and claims. Nothing here was measured by this kit.

tables:
  wolf_table_1_web:
    columns: &table_1 [method, score, paper_f1, paper_auroc, paper_oscr]
    rows:
      - [ls, msp, 92.3, 93.9, 90.8]
      - [ls, mls, 92.3, 94.1, 90.7]
      - [ls, energy, 92.3, 93.8, 90.3]
      - [logitnorm, msp, 92.1, 87.3, 84.6]
      - [kd_ls, msp, 93.3, 94.0, 91.2]
  wolf_table_1_surveillance:
    columns: *table_1
    rows:
      - [ls, msp, 91.9, 94.4, 90.6]
      - [ls, mls, 91.9, 93.5, 89.7]
      - [ls, energy, 91.9, 93.2, 89.4]
      - [logitnorm, msp, 92.9, 94.6, 90.7]
      - [kd_ls, msp, 92.1, 95.0, 91.1]
  wolf_table_2:
    columns: [method, alpha, paper_f1, paper_auroc, paper_oscr]
    rows:
      - [baseline, 0.0, 92.6, 91.2, 88.8]
      - [ls, 0.001, 92.0, 93.1, 90.2]
      - [ls, 0.01, 92.3, 93.9, 90.8]
      - [ls, 0.1, 91.9, 82.3, 80.2]
      - [kd_ls, 0.001, 92.2, 91.4, 88.8]
      - [kd_ls, 0.01, 93.3, 94.0, 91.2]
      - [kd_ls, 0.1, 92.2, 88.9, 86.2]
  lin_tables_1_and_2:
    columns: [method, paper_medium, paper_hard]
    rows:
      - [target, 72.0, 66.9]
      - [source_target, 70.2, 68.7]
      - [siamese, 75.1, 72.3]
      - [two_stream, 75.5, 71.8]
      - [box3d, 76.4, 73.1]
      - [hallucination, 77.1, 72.8]
      - [fusion, 77.9, 73.6]
  lin_table_3:
    columns: [class, paper_target, paper_hallucination]
    rows:
      - [VW Polo, 59.8, 76.3]
      - [Skoda Citigo, 89.2, 92.8]
      - [Skoda Octavia Combi, 93.0, 91.0]

# What `architectures` compares under each preset.
architectures:
  smoke:
    backbones: [test_resnet, test_convnext, test_efficientnet]
    settings: {}
    api_net: test_resnet
    api_net_settings: {}
  quick:
    backbones:
      - mobilenetv3_small_100.lamb_in1k
      - efficientnet_b0.ra_in1k
      - resnet18.a1_in1k
      - resnet50.a1_in1k
      - convnext_tiny.fb_in1k
      - vit_small_patch14_dinov2.lvd142m
    settings: {}
    api_net: resnet18.a1_in1k
    api_net_settings: {}
  full:
    backbones:
      - resnet18.a1_in1k
      - resnet50.a1_in1k
      - resnext50_32x4d.a1_in1k
      - convnext_tiny.fb_in1k
      - swin_tiny_patch4_window7_224.ms_in1k
      - swinv2_tiny_window8_256.ms_in1k
    settings: {epochs: 30, rate: 0.001, warmup: 2, backbone_rate: 0.2, layer_decay: 1}
    api_net: resnet50.a1_in1k
    api_net_settings: {}
  paper:
    backbones:
      - resnet18.a1_in1k
      - resnet34.a1_in1k
      - resnet50.a1_in1k
      - resnet101.a1_in1k
      - resnet152.a1_in1k
      - resnext50_32x4d.a1_in1k
      - resnext101_32x8d.tv_in1k
      - convnext_tiny.fb_in1k
      - convnext_small.fb_in1k
      - convnext_base.fb_in1k
      - swin_tiny_patch4_window7_224.ms_in1k
      - swin_small_patch4_window7_224.ms_in1k
      - swin_base_patch4_window7_224.ms_in1k
      - swinv2_tiny_window8_256.ms_in1k
      - swinv2_small_window8_256.ms_in1k
      - swinv2_base_window8_256.ms_in1k
    settings: {augment: flip, drop_path: 0}
    api_net: resnet101.a1_in1k
    api_net_settings: {batch: 120}  # API-Net's own 30 classes of 4 photos

# Each claim says that `measure` is above zero. `paper` is the paper's figure for it, in points, and `rejected` marks a
# hypothesis that the paper itself rejects. `shown` names the notebook and the figure or table. A `retired` claim is no
# longer tested, and stays for the results that were saved with it.
claims:
  smoothing_raises_auroc:
    by: Wolf et al.
    shown: [alpha_sweep, sweep]
    claim: Label smoothing raises AUROC
    measure: AUROC of LS at the chosen α over no smoothing
    paper: "+2.7"
  too_much_smoothing_harms:
    by: Wolf et al.
    shown: [alpha_sweep, sweep]
    claim: Too large an α harms AUROC
    measure: AUROC of LS at the chosen α over LS at the largest α
    paper: "+11.6"
  a_tenth_is_too_much:
    by: Wolf et al.
    shown: [alpha_sweep, sweep]
    claim: α = 0.1 is worse than no smoothing
    measure: AUROC of no smoothing over LS at 0.1
    paper: "+8.9"
  kd_ls_beats_no_smoothing:
    by: Wolf et al.
    shown: [alpha_sweep, sweep]
    claim: KD-LS beats no smoothing
    measure: OSCR of KD-LS at the chosen α over no smoothing
    paper: "+2.4"
  kd_ls_beats_ls:
    by: Wolf et al.
    shown: [alpha_sweep, sweep]
    claim: KD-LS beats LS
    measure: OSCR of KD-LS over LS, each at its chosen α
    paper: "+0.4"
  kd_ls_raises_f1:
    by: Wolf et al.
    shown: [alpha_sweep, sweep]
    claim: KD-LS classifies better than LS
    measure: F1 of KD-LS over LS, each at its chosen α
    paper: "+1.0"
  kd_ls_beats_mls:
    by: Wolf et al.
    shown: [open_set_scores, table]
    claim: KD-LS beats the maximum logit
    measure: OSCR of KD-LS over LS scored by the maximum logit
    paper: "+0.5 web, +1.4 surveillance"
  kd_ls_beats_energy:
    by: Wolf et al.
    shown: [open_set_scores, table]
    claim: KD-LS beats the energy score
    measure: OSCR of KD-LS over LS scored by energy
    paper: "+0.9 web, +1.7 surveillance"
  kd_ls_beats_logitnorm:
    by: Wolf et al.
    shown: [open_set_scores, table]
    claim: KD-LS beats LogitNorm
    measure: OSCR of KD-LS over LogitNorm
    paper: "+6.6 web, +0.4 surveillance"
  f1_and_auroc_go_together:
    by: Wolf et al.
    shown: [architectures, scatter]
    claim: F1 and AUROC go together
    measure: AUROC gained with ten points of validation F1, across backbones
    paper: a strong correlation
  api_net_raises_auroc:
    by: Wolf et al.
    shown: [architectures, scatter]
    claim: API-Net is good at rejecting unknowns
    measure: AUROC of API-Net over its backbone alone
    paper: above the fitted line
  more_classes_lower_f1:
    by: Wolf et al.
    shown: [scaling, bars]
    rejected: true
    claim: "Hypothesis 1: more classes lower F1"
    measure: F1 with the fewest classes over F1 with all
    paper: rejected, unless samples are few
  more_classes_raise_auroc:
    by: Wolf et al.
    shown: [scaling, bars]
    rejected: true
    claim: "Hypothesis 2: more classes raise AUROC"
    measure: AUROC with all classes over AUROC with the fewest
    paper: rejected
  samples_matter_more:
    by: Wolf et al.
    shown: [scaling, bars]
    claim: Samples matter more than classes
    measure: The effect of samples on AUROC over the size of the effect of classes
    paper: by far
  restoration_keeps_colour:
    by: Lin et al.
    shown: [hallucination, table]
    claim: L_R keeps the colour that L_H alone loses
    measure: Percent of the input's colour kept with L_H + L_R over L_H alone
    paper: L_H alone tends to grey
  hallucination_aligns_domains:
    by: Lin et al.
    shown: [hallucination, domains]
    claim: Hallucination brings the domains together
    measure: Percent of L_H removed on test photos, from the bicubic enlargement's
    paper: stated
  hallucination_beats_target:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Hallucination beats training on the target
    measure: Accuracy of hallucination over target only
    paper: "+5.1 medium, +5.9 hard"
  hallucination_beats_source_target:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Hallucination beats training on both domains
    measure: Accuracy of hallucination over source and target
    paper: "+6.9 medium, +4.1 hard"
  hallucination_beats_siamese:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Hallucination beats the Siamese network
    measure: Accuracy of hallucination over Siamese
    paper: "+2.0 medium, +0.5 hard"
  hallucination_beats_two_stream:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Hallucination beats the two-stream network
    measure: Accuracy of hallucination over two-stream
    paper: "+1.6 medium, +1.0 hard"
  two_stream_beats_siamese:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Separate weights beat shared ones
    measure: Accuracy of two-stream over Siamese
    paper: "+0.4 medium, -0.5 hard"
  fusion_beats_hallucination:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Parts add to the whole
    measure: Accuracy of fusion over hallucination
    paper: "+0.8 on both"
  fusion_beats_box3d:
    by: Lin et al.
    shown: [cross_domain, methods]
    claim: Fusion beats the 3D box
    measure: Accuracy of fusion over the 3D box
    paper: "+1.5 medium, +0.5 hard"
  hallucination_beats_bicubic:
    by: carstudy
    shown: [cross_domain, methods]
    claim: Hallucination beats plain enlargement
    measure: Accuracy of hallucination over bicubic
  hallucination_beats_pretrained:
    by: carstudy
    shown: [cross_domain, methods]
    claim: Stage one adds to pre-training
    measure: Accuracy of hallucination over pre-training alone
  hallucination_beats_degraded_web:
    by: carstudy
    shown: [cross_domain, methods]
    claim: Hallucination beats degrading the web photos
    measure: Accuracy of hallucination over degraded web photos
  matched_beats_hallucination:
    by: carstudy
    shown: [cross_domain, methods]
    retired: true
    claim: The loss network should be the classifier's own backbone
    measure: Accuracy with it as the loss network over accuracy with ResNet-18
  matched_beats_target:
    by: carstudy
    shown: [cross_domain, methods]
    retired: true
    claim: With that loss network, hallucination beats the target
    measure: Accuracy with the classifier's backbone as the loss network over target only
  parts_are_true_parts:
    by: carstudy
    shown: [parts, picked]
    claim: Automatic parts hit true parts twice as often as chance
    measure: Percent of peaks on a true part over twice that of random points on the car
  hallucination_helps_rejection:
    by: carstudy
    shown: [open_set_surveillance, crossed]
    claim: The paper's hallucination helps to reject unknowns
    measure: OSCR with it over OSCR without, both with KD-LS
  joint_helps_rejection:
    by: carstudy
    shown: [open_set_surveillance, joint_plot]
    claim: Joint training helps to reject unknowns
    measure: OSCR of the joint method over source and target
  joint_beats_degraded_web:
    by: carstudy
    shown: [open_set_surveillance, joint_plot]
    claim: Joint training beats degrading the web photos
    measure: Accuracy of the joint method over degraded web photos
  joint_closes_half_the_gap:
    by: carstudy
    shown: [open_set_surveillance, joint_plot]
    claim: Joint training closes half the gap to clean photos
    measure: Accuracy of the joint method over the midpoint of source and target and the ceiling
  joint_beats_matching:
    by: carstudy
    shown: [open_set_surveillance, joint_plot]
    claim: The hallucination network adds to matching
    measure: Accuracy of the joint method over matching alone
  twin_beats_target:
    by: carstudy
    shown: [cross_domain, twins_plot]
    claim: The twin-trained network helps a frozen backbone
    measure: Accuracy behind it over accuracy without it, by the nearest class
  twin_beats_degraded_web:
    by: carstudy
    shown: [cross_domain, twins_plot]
    claim: The twin-trained network adds to degraded web photos
    measure: Accuracy behind it over accuracy without it, when both have the degraded web photos
  twin_helps_on_unseen_faults:
    by: carstudy
    shown: [cross_domain, twins_plot]
    claim: The twin-trained network helps with faults that it never saw
    measure: Accuracy behind it over accuracy without it, on another camera
  matching_beats_fresh_copies:
    by: carstudy
    shown: [cross_domain, twins_plot]
    claim: Matching twins beats only training on degraded copies
    measure: Accuracy with the matching term over accuracy without, every layer tuned
