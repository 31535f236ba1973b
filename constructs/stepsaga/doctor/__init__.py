"""`stepsaga doctor`: tests in a real account what the promises assume about AWS, where no source settles it.

`examination` creates a throwaway `stack` from `template`, tests each assumption and deletes the stack. The
assumptions are in `about_errors`, `about_claims` and `about_data`. They use `probes` to run the state machine in
`definition`, which calls the Lambda function in `function`.
"""

from stepsaga.doctor.assumption import Verdict
from stepsaga.doctor.examination import Examination, Report

__all__ = ["Examination", "Report", "Verdict"]
