"""Where each method of `rewardsmith fit` lives."""

from typing import TYPE_CHECKING

from rewardsmith.core.registry import Registry

if TYPE_CHECKING:
    from rewardsmith.reward_models.method import Fittable

FIT_METHODS: "Registry[Fittable]" = Registry(
    "fit-method",
    {
        "bradley-terry": "rewardsmith.reward_models.outcome.bradley_terry:BradleyTerry",
        "bradley-terry-ties": "rewardsmith.reward_models.outcome.generated_media:BradleyTerryTies",
        "parm": "rewardsmith.reward_models.outcome.generated_media:Parm",
        "odin": "rewardsmith.reward_models.outcome.length:Odin",
        "causal-mmd": "rewardsmith.reward_models.outcome.length:CausalMmd",
        "crome": "rewardsmith.reward_models.outcome.crome:Crome",
        "ssrm": "rewardsmith.reward_models.outcome.ssrm:Ssrm",
        "cloud": "rewardsmith.reward_models.outcome.cloud:Cloud",
        "ebrm": "rewardsmith.reward_models.outcome.ebrm:Ebrm",
        "embedding": "rewardsmith.reward_models.outcome.embedding:EmbeddingHead",
        "ensemble": "rewardsmith.reward_models.outcome.embedding:Ensemble",
        "convexda": "rewardsmith.reward_models.outcome.consistency:ConvexDa",
        "meta-judge": "rewardsmith.reward_models.outcome.meta_judge:MetaJudge",
        "leximax-copeland": "rewardsmith.reward_models.outcome.leximax:LeximaxCopeland",
        "skywork-vl": "rewardsmith.reward_models.outcome.vision_language:SkyworkVl",
        "ixc-reward": "rewardsmith.reward_models.outcome.vision_language:IxcReward",
        "prm": "rewardsmith.reward_models.process.classifiers:StepClassifier",
        "fover": "rewardsmith.reward_models.process.classifiers:Fover",
        "duashepherd": "rewardsmith.reward_models.process.classifiers:DuaShepherd",
        "pathfinder": "rewardsmith.reward_models.process.classifiers:PathFinder",
        "vilprm": "rewardsmith.reward_models.process.quality:VilPrm",
        "pav": "rewardsmith.reward_models.process.progress:ProcessAdvantage",
        "progrm": "rewardsmith.reward_models.process.progress:ProgressModel",
        "ovm": "rewardsmith.reward_models.process.value_models:OutcomeValue",
        "tvm": "rewardsmith.reward_models.process.value_models:TokenValue",
        "prefix-scorer": "rewardsmith.reward_models.process.value_models:PrefixScorer",
        "saffron": "rewardsmith.reward_models.process.saffron:Saffron",
        "math-minos": "rewardsmith.reward_models.process.minos:MathMinos",
        "fmm": "rewardsmith.reward_models.process.fmm:Fmm",
        "instruct-rag": "rewardsmith.reward_models.planning.instruct_rag:InstructRag",
        "rule-distill": "rewardsmith.reward_models.rule_distill:RuleDistill",
    },
    setting="method",
)
