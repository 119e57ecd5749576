defaults:
  - default

app_name: srn-torch
template: |
  srn-torch: tie signs, ratings and growth of social rating networks.

  Try it, on a built-in synthetic network:
    srn-torch

  Which ties are trust and which distrust, with few labels or none:
    srn-torch task=signs data.links=ties.csv data.ratings=ratings.csv [data.signs=survey.csv]
  Predict ratings, or recommend items:
    srn-torch task=ratings data.links=ties.csv data.ratings=ratings.csv
    srn-torch task=ranking data=lastfm k=10
  Ask a trained model about pairs (source,target or user,item):
    srn-torch task=predict checkpoint=run/model.pt pairs=pairs.csv
  Add today's rows to it, without training it again:
    srn-torch task=update checkpoint=run/model.pt data.links=today.csv

  What drives a network's growth, and whether friends influence each other:
    srn-torch task=growth data.links=ties.csv data.ratings=ratings.csv [model=extended]
  Sample a look-alike, from your checkpoint or a preset:
    srn-torch task=generate checkpoint=run/model.pt actions=1000000
    srn-torch task=generate checkpoint=epinions-growth actions=100000
  Set sampled networks beside the real one, or forecast the next links and items:
    srn-torch task=compare checkpoint=run/model.pt data.links=ties.csv data.ratings=ratings.csv
    srn-torch task=forecast checkpoint=run/model.pt data.links=ties.csv

  A directory of your choice, and a run that was stopped:
    srn-torch task=signs hydra.run.dir=run
    srn-torch resume=run
  A sweep, and a table of one of the papers:
    srn-torch -m task=signs model=bri,bri_status seed=0,1,2
    srn-torch experiment=bri_table1 data=epinions-core
  Settings from my_conf/trust.yaml, or from your experiment my_conf/experiment/mine.yaml:
    srn-torch --config-dir my_conf --config-name trust
    srn-torch --config-dir my_conf experiment=mine

  == Choices ==
  $APP_CONFIG_GROUPS
  == Keys and defaults (each task has its own: try srn-torch task=signs --help) ==
  $CONFIG
  Hydra's own flags: srn-torch --hydra-help
