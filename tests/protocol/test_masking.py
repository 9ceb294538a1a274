import pytest

from workbench.protocol.masking import Masker, is_secret_name, masks_for

SECRET = "HF_TOKEN --api-key dbPassword PGPASSWORD AWS_SECRET_ACCESS_KEY OPENAI_KEY --hf_token TOKEN_2_PROD MYSQL_PWD"
PLAIN = "--max-tokens --tokenizer TOKEN_FILE eos_token_id --sort-key --token-mixer PWD PATH SSH_AUTH_SOCK --author"


def test_which_names_say_that_a_value_is_secret():
    assert [name for name in (*SECRET.split(), *PLAIN.split()) if is_secret_name(name)] == SECRET.split()


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN={}",
        "+ python train.py --lr 3 --api-key {} --steps 2",
        "Namespace(lr=3, hub_token='{}', steps=2)",
        '{{"password": "{}", "steps": 2}}',
        "['train.py', '--token', '{}']",
        "Authorization: Bearer {}",
        "cloning https://me:{}@host/repo",
        "GET /x?page=2&access_token={}&y=1",
        "--env=WANDB_API_KEY={}",
    ],
)
def test_a_named_secret_is_masked_in_a_line_and_the_rest_stays(line):
    assert Masker({}).text(line.format("s3cr3t-Value")) == line.format("***")


@pytest.mark.parametrize(
    "line", ["ms_per_token=3.2, tokens: 4096", "time to first token: 12ms", "--use-auth-token true", "--token --fast"]
)
def test_figures_and_switches_stay(line):
    assert Masker({}).text(line) == line


def test_a_known_value_is_masked_without_its_name_and_line_by_line():
    key = "-----BEGIN-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmU\n-----END-----"
    masker = Masker(masks_for({"SSH_PRIVATE_KEY": key}, ["train", "--password", "hunter2"]))
    assert masker.text("b3BlbnNzaC1rZXktdjEAAAAABG5vbmU and hunter2") == "*** and ***"
