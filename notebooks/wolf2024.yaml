# Every table and figure of Wolf et al. 2024:
#   carstudy run wolf2024 -p compcars_web DIR -p compcars_surveillance DIR
# The paper does not publish its known classes, so the seed draws them. It reports one run of each arm.
inputs:
  compcars_web: the web part of CompCars, which holds data/image
  compcars_surveillance: the surveillance part of CompCars, which holds sv_data/image
parameters:
  preset: paper
  split: hard
  known: 0.5
  seeds: [0]
  choose_alpha: false
runs:
  - name: figures-1-and-2
    notebook: label_smoothing
    parameters:
      data: ${compcars_web}
  - name: table-1-web
    notebook: open_set_scores
    parameters:
      data: ${compcars_web}
      alpha: 0.01
      kd_alpha: 0.01
  - name: table-1-surveillance
    notebook: open_set_scores
    parameters:
      data: ${compcars_surveillance}
      alpha: 0.01
      kd_alpha: 0.001
  - name: table-2
    notebook: alpha_sweep
    parameters:
      data: ${compcars_web}
      methods: [ls, kd_ls]
      alphas: [0.001, 0.01, 0.1]
  - name: figure-3
    notebook: alpha_sweep
    parameters:
      data: ${compcars_surveillance}
      methods: [kd_ls]
      default_alpha: 0.001
      alphas: [0.0001, 0.001, 0.01, 0.1]
  - name: figure-4
    notebook: architectures
    parameters:
      data: ${compcars_web}
  - name: figure-5
    notebook: scaling
    parameters:
      data: ${compcars_web}
      shares: [0.25, 0.5, 1.0]
