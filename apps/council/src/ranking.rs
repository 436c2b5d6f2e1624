//! Combines ballots into a ranking. An answer's score is the fraction of its pairwise comparisons that it won, so it is
//! independent of the number of ballots that list the answer.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct AnswerScore {
    /// Equal scores share a rank. `None` if no valid ballot lists the answer.
    #[serde(rename = "place")]
    pub rank: Option<usize>,
    #[serde(rename = "won")]
    pub win_count: usize,
    #[serde(rename = "comparisons")]
    pub comparison_count: usize,
}

/// The number of pairwise preferences that the ranking agrees with. A tie agrees with neither order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Agreement {
    #[serde(rename = "upheld")]
    pub upheld_count: usize,
    #[serde(rename = "preferences")]
    pub preference_count: usize,
}

impl AnswerScore {
    fn is_higher_than(&self, other: &Self) -> bool {
        self.win_count * other.comparison_count > other.win_count * self.comparison_count
    }
}

/// Each ballot lists answer indices, best first. The agreement is `None` for fewer than two ballots.
pub fn tally_ballots(answer_count: usize, ballots: &[Vec<usize>]) -> (Vec<AnswerScore>, Option<Agreement>) {
    let mut preferences = Vec::new();
    for ballot in ballots {
        for (index, &winner) in ballot.iter().enumerate() {
            preferences.extend(ballot[index + 1..].iter().map(|&loser| (winner, loser)));
        }
    }
    let mut scores = vec![AnswerScore { rank: None, win_count: 0, comparison_count: 0 }; answer_count];
    for &(winner, loser) in &preferences {
        scores[winner].win_count += 1;
        scores[winner].comparison_count += 1;
        scores[loser].comparison_count += 1;
    }
    let assign_rank = |score: &AnswerScore| {
        let higher_count = scores.iter().filter(|other| other.is_higher_than(score)).count();
        AnswerScore { rank: (score.comparison_count > 0).then_some(higher_count + 1), ..*score }
    };
    let upheld_count =
        preferences.iter().filter(|&&(winner, loser)| scores[winner].is_higher_than(&scores[loser])).count();
    let agreement = (ballots.len() > 1).then_some(Agreement { upheld_count, preference_count: preferences.len() });
    (scores.iter().map(assign_rank).collect(), agreement)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_ranks(answer_count: usize, ballots: &[Vec<usize>]) -> Vec<Option<usize>> {
        tally_ballots(answer_count, ballots).0.iter().map(|score| score.rank).collect()
    }

    #[test]
    fn missing_ballots_never_reverse_a_unanimous_order() {
        for member_count in 3..=8 {
            for voter_mask in 1..1_u32 << member_count {
                let build_ballot = |voter| (0..member_count).filter(|&answer| answer != voter).collect();
                let ballots: Vec<_> =
                    (0..member_count).filter(|voter| voter_mask >> voter & 1 == 1).map(build_ballot).collect();
                assert!(compute_ranks(member_count, &ballots).iter().flatten().is_sorted(), "{ballots:?}");
            }
        }
    }

    #[test]
    fn answer_gains_no_rank_when_its_author_does_not_vote() {
        // Answer 2 is on both ballots, so a sum of points would rank it first alone.
        assert_eq!(compute_ranks(4, &[vec![1, 2, 3], vec![0, 2, 3]]), [1, 1, 3, 4].map(Some));
    }

    #[test]
    fn preference_cycle_is_a_tie_with_zero_agreement() {
        let cycle = [vec![1, 2], vec![2, 0], vec![0, 1]];
        assert_eq!(compute_ranks(3, &cycle), [Some(1); 3]);
        assert_eq!(tally_ballots(3, &cycle).1, Some(Agreement { upheld_count: 0, preference_count: 3 }));
    }

    #[test]
    fn answer_of_the_only_voter_is_unranked() {
        assert_eq!(compute_ranks(3, &[vec![2, 1]]), [None, Some(2), Some(1)]);
        assert_eq!(tally_ballots(3, &[vec![2, 1]]).1, None);
    }
}
